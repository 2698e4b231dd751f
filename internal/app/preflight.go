package app

import (
	"cmp"
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"net/http"
	"strings"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/klog/v2"

	"breakwater.dev/breakwater/internal/cluster"
)

const (
	preflightTimeout = 5 * time.Second
	// A refusal must last this long to be believed, since a new role takes a moment to apply.
	refusalPatience = time.Second
	// An API server refuses everyone for a while when it starts.
	startingPatience = 15 * time.Second
)

// unfitError is a fault in Breakwater's set-up, which waiting will not mend.
type unfitError struct{ error }

// connect waits for the API server, checks the account, and returns the cluster's identity.
// It calls unreachable if the first try gets no answer.
func (u *upstream) connect(ctx context.Context, unreachable func()) (identity string, err error) {
	backoff := wait.Backoff{Duration: 200 * time.Millisecond, Factor: 1.5, Jitter: 0.3, Steps: 10, Cap: 3 * time.Second}
	var refusedSince time.Time
	for announced := false; ; {
		identity, patience, err := u.preflight(ctx)
		if _, unfit := errors.AsType[unfitError](err); unfit {
			if refusedSince = cmp.Or(refusedSince, time.Now()); time.Since(refusedSince) >= patience {
				return "", err
			}
		} else if refusedSince = (time.Time{}); err == nil {
			return identity, nil
		} else if !announced && ctx.Err() == nil {
			announced = true
			unreachable()
			klog.FromContext(ctx).Error(err, "Waiting for the API server; if it is up, check the kubeconfig's server and the network", "server", u.cluster.Address())
		}
		select {
		case <-time.After(backoff.Step()):
		case <-ctx.Done():
			return "", nil
		}
	}
}

// preflight makes one try. For an unfitError, patience is how long it must persist.
func (u *upstream) preflight(ctx context.Context) (identity string, patience time.Duration, err error) {
	ctx, cancel := context.WithTimeout(ctx, preflightTimeout)
	defer cancel()
	patience = refusalPatience
	if err := u.cluster.CheckStarted(ctx); cluster.StatusOf(err) == http.StatusForbidden {
		patience = startingPatience
	} else if err != nil && cluster.StatusOf(err) == 0 {
		return "", 0, explain(err)
	}

	missing, err := u.cluster.MissingPermissions(ctx)
	if err != nil {
		return "", patience, explain(err)
	}
	if len(missing) > 0 && !u.mayBeLimited {
		return "", patience, unfitError{fmt.Errorf("the account in the kubeconfig lacks permissions: bind it to a ClusterRole that allows %s", strings.Join(missing, ", "))}
	}
	if identity, err = u.cluster.Identity(ctx); err == nil && len(missing) > 0 {
		u.cluster.Limit()
	}
	return identity, patience, err
}

func explain(err error) error {
	if _, untrusted := errors.AsType[*tls.CertificateVerificationError](err); untrusted {
		return unfitError{fmt.Errorf("cannot trust the API server: check certificate-authority and server in the kubeconfig: %w", err)}
	}
	switch {
	case errors.Is(err, http.ErrSchemeMismatch):
		return unfitError{fmt.Errorf("the kubeconfig's server does not speak HTTPS: check its address: %w", err)}
	case apierrors.IsUnauthorized(err):
		return unfitError{errors.New("the API server does not accept the credentials in the kubeconfig: give it a valid token or client certificate")}
	case apierrors.IsForbidden(err):
		return unfitError{fmt.Errorf("the kubeconfig needs the credentials of an account that the API server knows: %w", err)}
	case apierrors.IsNotFound(err):
		return unfitError{fmt.Errorf("the kubeconfig's server is not a Kubernetes API server: check its address: %w", err)}
	}
	return err
}
