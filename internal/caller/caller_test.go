package caller

import (
	"encoding/base64"
	"net/http"
	"net/http/httptest"
	"testing"
)

func request(headers ...string) *http.Request {
	r := httptest.NewRequest(http.MethodGet, "/", nil)
	for i := 0; i < len(headers); i += 2 {
		r.Header.Add(headers[i], headers[i+1])
	}
	return r
}

func jwt(claims []byte) string {
	return "Bearer h." + base64.RawURLEncoding.EncodeToString(claims) + ".s"
}

func TestDifferentCredentialsAreDifferentCallers(t *testing.T) {
	seen := map[ID]int{}
	for i, r := range []*http.Request{
		request(),
		request("Authorization", "Bearer a"),
		request("Authorization", "Bearer a", "Impersonate-Group", "xy"),
		request("Authorization", "Bearer a", "Impersonate-Group", "x", "Impersonate-Group", "y"),
		WithCertificate(request(), &Certificate{Fingerprint: [32]byte{1}}),
		WithCertificate(request(), &Certificate{Fingerprint: [32]byte{2}}),
	} {
		if earlier, taken := seen[IDOf(r)]; taken {
			t.Errorf("callers %d and %d have one ID", earlier, i)
		}
		seen[IDOf(r)] = i
	}
	if IDOf(request("Authorization", "Bearer a", "Cookie", "c")) != IDOf(request("Authorization", "Bearer a")) {
		t.Error("a header that is no credential changed the ID")
	}
}

type statusTransport int

func (s statusTransport) RoundTrip(*http.Request) (*http.Response, error) {
	return &http.Response{StatusCode: int(s), Body: http.NoBody}, nil
}

func TestARequestGoesOverItsOwnCallersCertificateOnly(t *testing.T) {
	const plain, certified = 1, 2
	holder := WithCertificate(request(), &Certificate{Transport: statusTransport(certified)})
	for sender, want := range map[*http.Request]int{holder: certified, request("Authorization", "Bearer a"): plain} {
		// The context is the holder's, as it would be if one request's context were used for another caller's work.
		r, err := Of(sender).NewRequest(holder.Context(), "test", http.MethodGet, "https://upstream/", nil)
		if err != nil {
			t.Fatal(err)
		}
		response, _ := Route(statusTransport(plain)).RoundTrip(r)
		if response.Body.Close(); response.StatusCode != want {
			t.Errorf("it went over transport %d, want %d", response.StatusCode, want)
		}
	}
}

func TestNames(t *testing.T) {
	token := jwt([]byte(`{"sub":"system:serviceaccount:argocd:controller"}`))
	c := Of(request("Authorization", token, "User-Agent", "argocd-application-controller/v3 (linux)"))
	if c.Account() != "system:serviceaccount:argocd:controller" || c.Program != "argocd-application-controller" || !IsArgoCD(c.Program) {
		t.Errorf("got %q and %q", c.Account(), c.Program)
	}
	if got := Of(request("Authorization", token, "Impersonate-User", "deployer")).Account(); got != "deployer" {
		t.Errorf("an impersonating caller is %q", got)
	}
}

func FuzzExpiry(f *testing.F) {
	f.Add([]byte(`{"exp":1700000000}`))
	f.Add([]byte(`{"exp":-1e300}`))
	f.Fuzz(func(t *testing.T, claims []byte) {
		expiry := Of(request("Authorization", jwt(claims))).Expiry()
		if !expiry.IsZero() && (expiry.Unix() < 1 || expiry.Unix() > 1<<40) {
			t.Errorf("%s gave %v", claims, expiry)
		}
	})
}
