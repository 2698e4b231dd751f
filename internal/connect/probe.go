package connect

import (
	"cmp"
	"context"
	"crypto/x509"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"strings"
	"time"

	authenticationv1 "k8s.io/api/authentication/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/rest"
)

// A review passes through admission, where a sick webhook may hold it.
const reviewTimeout = 3 * time.Second

var errAnonymous = errors.New("the API server does not see the credentials")

// IsRefusal reports whether the API server did not accept the credentials of a [Probe].
func IsRefusal(err error) bool {
	return apierrors.IsUnauthorized(err) || apierrors.IsForbidden(err) || errors.Is(err, errAnonymous)
}

// Probe reads the schema through Breakwater, and says as whom.
func Probe(ctx context.Context, config *rest.Config) (saw string, err error) {
	defer func() { err = explain(err, config) }()
	client, err := kubernetes.NewForConfig(config)
	if err != nil {
		return "", err
	}
	anonymous := config.BearerToken == "" && config.Username == "" && len(config.CertData) == 0
	if anonymous {
		// With no credentials Breakwater cannot build a schema either, so any answer of the API server's will do.
		if err := client.Discovery().RESTClient().Get().AbsPath("/api").Do(ctx).Error(); err != nil && !IsRefusal(err) {
			return "", err
		}
		return "the API server answers. The cluster's credentials were NOT tried: its Secret holds no token (give one with --token-file)", nil
	}
	if err := awaitSchema(ctx, client); err != nil {
		return "", fmt.Errorf("reading /openapi/v2: %w", err)
	}

	ctx, cancel := context.WithTimeout(ctx, reviewTimeout)
	defer cancel()
	review, err := client.AuthenticationV1().SelfSubjectReviews().Create(ctx, &authenticationv1.SelfSubjectReview{}, metav1.CreateOptions{})
	// Some clusters let anyone read the schema, and then only this shows that a certificate was lost on the way.
	if review.Status.UserInfo.Username == "system:anonymous" || apierrors.IsForbidden(err) && strings.Contains(err.Error(), `"system:anonymous"`) {
		return "", errAnonymous
	}
	if name := review.Status.UserInfo.Username; name != "" {
		return fmt.Sprintf("%q can read the schema", name), nil
	}
	return "the credentials can read the schema", nil
}

// awaitSchema tries again after a 503: until a cluster's documents are built, Breakwater passes on the API server's.
func awaitSchema(ctx context.Context, client kubernetes.Interface) error {
	var unavailable error
	err := wait.PollUntilContextCancel(ctx, time.Second, true, func(ctx context.Context) (bool, error) {
		schema, err := client.Discovery().RESTClient().Get().AbsPath("/openapi/v2").
			SetHeader("Accept", "application/com.github.proto-openapi.spec.v2@v1.0+protobuf").Stream(ctx)
		if apierrors.IsServiceUnavailable(err) {
			unavailable = err
			return false, nil
		}
		if err != nil {
			return false, err
		}
		defer schema.Close()
		_, err = io.Copy(io.Discard, schema)
		return true, err
	})
	if err != nil && ctx.Err() != nil {
		return fmt.Errorf("not within --check-timeout: %w", cmp.Or(unavailable, err))
	}
	return err
}

// explain adds the remedy to the errors that have one.
func explain(err error, config *rest.Config) error {
	var wrongName x509.HostnameError
	var wrongCA x509.UnknownAuthorityError
	var transport *url.Error
	switch {
	case errors.As(err, &wrongName):
		return fmt.Errorf("%w; add %s to Breakwater's certificate (the chart's tls.extraNames)", err, wrongName.Host)
	case errors.As(err, &wrongCA):
		return fmt.Errorf("%w; give the CA of Breakwater's certificate with --ca-file", err)
	case apierrors.IsUnauthorized(err) && config.BearerToken != "":
		return fmt.Errorf("%w; the token has expired, or this Breakwater serves another cluster", err)
	// net/http reports a refused CONNECT by its status text alone.
	case errors.As(err, &transport) && transport.Err.Error() == http.StatusText(http.StatusForbidden):
		return fmt.Errorf("it refuses a tunnel to %q; if that is the cluster it serves, add the address to its --proxy-target (the chart's proxyTargets); "+
			"if it follows Argo CD's Secrets, see \"breakwater status\"", config.Host)
	}
	return err
}
