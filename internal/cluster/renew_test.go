package cluster

import (
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"testing"
	"time"

	"golang.org/x/time/rate"
)

func TestAnAccountWithItsOwnConnectionRenewsIt(t *testing.T) {
	server := httptest.NewUnstartedServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) { fmt.Fprint(w, r.RemoteAddr) }))
	server.EnableHTTP2 = true
	server.StartTLS()
	defer server.Close()
	client := &http.Client{Transport: &renewing{next: server.Client().Transport, turn: rate.NewLimiter(rate.Every(time.Hour), 1)}}
	var from [3]string
	for i := range from {
		reply, err := client.Get(server.URL)
		if err != nil {
			t.Fatal(err)
		}
		text, _ := io.ReadAll(reply.Body)
		from[i] = string(text)
		reply.Body.Close()
	}
	if from[0] == from[1] || from[1] != from[2] {
		t.Errorf("the requests came from %q, and only the first should retire its connection", from)
	}
}
