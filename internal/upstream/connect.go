package upstream

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"net/http"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/klog/v2"

	"breakwater.dev/breakwater/internal/cluster"
	"breakwater.dev/breakwater/internal/delay"
)

const (
	preflightTimeout = 15 * time.Second
	// A refusal must last this long to be believed, since a new token takes a moment to be known.
	refusalPatience = time.Second
)

// unfitError is a fault in the kubeconfig that stops forwarding too, and that waiting will not mend.
type unfitError struct{ error }

var errCredentials = errors.New("the API server does not accept the credentials in the kubeconfig or Secret: give it a valid token or client certificate")

// connect waits until the API server answers Breakwater's account, and returns the cluster's identity. Meanwhile every
// request is forwarded. It asks for no access review, which an admission webhook could hold up.
func (u *instance) connect(ctx context.Context, saved *snapshot) (identity string, err error) {
	backoff := delay.Backoff(200*time.Millisecond, u.Pace.reconnect)
	knowsServer := saved != nil && saved.Server == u.cluster.Address()
	defer u.unconnected.Store(nil)
	var announced string
	for started := time.Now(); ; {
		if identity, err = u.identify(ctx); err == nil {
			// An account that may not read the identity, if only for the moment, must not cost the snapshot.
			if identity == u.cluster.Address() && knowsServer {
				return saved.identity, nil
			}
			return identity, nil
		}
		if _, unfit := errors.AsType[unfitError](err); unfit && u.FailFast {
			return "", err
		}
		u.core.Suspend(err)
		u.unconnected.Store(new(err))
		advice := "Waiting for the API server; if it is up, check the kubeconfig's server and the network"
		if refused := errors.Is(err, errCredentials); refused && time.Since(started) < refusalPatience {
			advice = announced
		} else if refused {
			advice = "Only forwarding, since the API server refuses Breakwater's own account"
			u.readyWithoutDocuments.Store(true)
		} else if knowsServer {
			u.readyWithoutDocuments.Store(true)
		}
		if advice != announced && ctx.Err() == nil {
			announced = advice
			klog.FromContext(ctx).Error(err, advice, "server", u.cluster.Address())
		}
		if !delay.Sleep(ctx, backoff.Step()) {
			return "", nil
		}
	}
}

func (u *instance) identify(ctx context.Context) (string, error) {
	ctx, cancel := context.WithTimeout(ctx, preflightTimeout)
	defer cancel()
	// A server that keeps /readyz to itself is taken to have started.
	if err := u.cluster.CheckStarted(ctx); err != nil && cluster.StatusOf(err) == 0 {
		return "", Explain(err)
	}
	identity, err := u.cluster.Identity(ctx)
	return identity, Explain(err)
}

// Explain says what to change in the kubeconfig, if an error in reaching the API server shows that.
func Explain(err error) error {
	if _, untrusted := errors.AsType[*tls.CertificateVerificationError](err); untrusted {
		return unfitError{fmt.Errorf("cannot trust the API server: check certificate-authority and server in the kubeconfig: %w", err)}
	}
	switch {
	case errors.Is(err, http.ErrSchemeMismatch):
		return unfitError{fmt.Errorf("the kubeconfig's server does not speak HTTPS: check its address: %w", err)}
	case apierrors.IsUnauthorized(err):
		return errCredentials
	case apierrors.IsNotFound(err):
		return unfitError{fmt.Errorf("the kubeconfig's server is not a Kubernetes API server: check its address: %w", err)}
	}
	return err
}
