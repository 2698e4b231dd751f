package certs

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"sync"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/client-go/kubernetes"
	corev1client "k8s.io/client-go/kubernetes/typed/core/v1"
	"k8s.io/client-go/util/retry"
	"k8s.io/klog/v2"
	"k8s.io/utils/ptr"

	"breakwater.dev/breakwater/cache"
	"breakwater.dev/breakwater/internal/endpoints"
)

const (
	secretInterval = 10 * time.Second
	secretTimeout  = 10 * time.Second
	// restorePatience is long enough for a running replica to read the Secret once more.
	restorePatience = secretInterval + 3*checkInterval
)

// SharedCA names the Secret in which replicas keep their CA.
type SharedCA struct {
	Client corev1client.SecretsGetter
	Secret types.NamespacedName
	// Dir keeps the last serving certificate, never the CA's key, for a start
	// while the API server is down. It may be empty.
	Dir string
	// Alone, if set, reports whether it is certain that no other replica holds a CA.
	Alone func(context.Context) bool
}

// Shared serves certificates signed by the CA in a Secret. The first replica to
// find the Secret empty fills it; the API server's conflict check settles a race.
func Shared(ctx context.Context, config SharedCA, leaf Leaf) (*Provider, error) {
	s := &shared{SharedCA: config, leaf: leaf}
	s.awaitRestore(ctx)
	first, err := s.next(ctx, nil)
	if first == nil {
		if first = s.recall(); first == nil || !isOutage(err) {
			return nil, err
		}
		klog.FromContext(ctx).Error(err, "Serving the last run's certificate until the CA can be read")
	}
	return newProvider("Secret "+config.Secret.String(), first, s.next), nil
}

type shared struct {
	SharedCA
	leaf Leaf

	ca      *authority
	readAt  time.Time
	readErr error
}

// awaitRestore lets a running replica put its CA back in an empty Secret. A forced upgrade empties
// the Secret just as it starts a new replica, and a new CA would cut every client off.
func (s *shared) awaitRestore(ctx context.Context) {
	announce := sync.OnceFunc(func() {
		klog.FromContext(ctx).Info("The CA's Secret is empty; waiting in case a running replica puts its CA back", "secret", s.Secret, "wait", restorePatience)
	})
	// Whatever ends the wait, the read that follows meets it too.
	_ = wait.PollUntilContextTimeout(ctx, checkInterval, restorePatience, true, func(ctx context.Context) (bool, error) {
		secret, err := s.Client.Secrets(s.Secret.Namespace).Get(ctx, s.Secret.Name, metav1.GetOptions{})
		empty := apierrors.IsNotFound(err) || err == nil && isEmpty(secret)
		if !empty || s.Alone != nil && s.Alone(ctx) {
			return true, nil
		}
		announce()
		return false, nil
	})
}

func isEmpty(secret *corev1.Secret) bool {
	return len(secret.Data[CAName])+len(secret.Data[caKeyName]) == 0
}

// errUnusable marks a Secret whose content a person must mend.
var errUnusable = errors.New("does not hold a usable CA")

func isOutage(err error) bool {
	return !errors.Is(err, errUnusable) && !apierrors.IsForbidden(err) && !apierrors.IsUnauthorized(err)
}

func (s *shared) next(ctx context.Context, current *material) (*material, error) {
	if time.Since(s.readAt) >= secretInterval {
		s.readErr = s.read(ctx)
		s.readAt = time.Now()
	}
	if s.ca == nil {
		return nil, s.readErr
	}
	// Renewal needs only the CA in memory, so it goes on through an outage.
	renewed, err := s.ca.renew(current, s.leaf)
	if err != nil {
		return nil, err
	}
	if renewed != current {
		s.remember(ctx, renewed)
	}
	return renewed, s.readErr
}

func (s *shared) read(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, secretTimeout)
	defer cancel()
	lostRace := func(err error) bool { return apierrors.IsConflict(err) || apierrors.IsAlreadyExists(err) }
	err := retry.OnError(retry.DefaultRetry, lostRace, func() error { return s.readOrFill(ctx) })
	switch {
	case apierrors.IsForbidden(err):
		return fmt.Errorf("--ca-secret %s must exist, and Breakwater's account needs get and update on it: %w", s.Secret, err)
	case err != nil:
		return fmt.Errorf("--ca-secret %s: %w", s.Secret, err)
	}
	return nil
}

// readOrFill sets s.ca to the CA in the Secret, after storing one there if it is empty.
func (s *shared) readOrFill(ctx context.Context) error {
	secrets := s.Client.Secrets(s.Secret.Namespace)
	secret, err := secrets.Get(ctx, s.Secret.Name, metav1.GetOptions{})
	missing := apierrors.IsNotFound(err)
	switch {
	case missing:
		secret = &corev1.Secret{ObjectMeta: metav1.ObjectMeta{Name: s.Secret.Name}}
	case err != nil:
		return err
	case !isEmpty(secret):
		ca, err := parseAuthority(secret.Data[CAName], secret.Data[caKeyName])
		if err != nil {
			return fmt.Errorf("it %w (%w); mend %s and %s, or remove both to have them made", errUnusable, err, CAName, caKeyName)
		}
		s.ca = ca
		return nil
	}

	// A forced upgrade empties the Secret. Putting the same CA back keeps its clients working.
	ca := s.ca
	if ca == nil {
		if ca, err = newAuthority(); err != nil {
			return err
		}
	}
	if secret.Data == nil {
		secret.Data = map[string][]byte{}
	}
	secret.Data[CAName], secret.Data[caKeyName] = ca.bundlePEM, ca.keyPEM
	if missing {
		_, err = secrets.Create(ctx, secret, metav1.CreateOptions{FieldManager: fieldManager})
	} else {
		_, err = secrets.Update(ctx, secret, metav1.UpdateOptions{FieldManager: fieldManager})
	}
	if err == nil {
		s.ca = ca
		klog.FromContext(ctx).Info("Stored the CA", "secret", s.Secret)
	}
	return err
}

func (s *shared) servingPath() string { return filepath.Join(s.Dir, "serving.pem") }

func (s *shared) remember(ctx context.Context, m *material) {
	if s.Dir == "" {
		return
	}
	if err := cache.WriteFile(s.servingPath(), 0o600, m.keyPEM, m.certPEM); err != nil {
		klog.FromContext(ctx).Error(err, "Cannot keep the serving certificate, so a restart will need the API server")
	}
}

// recall returns the last run's certificate, or nil if there is none worth serving.
func (s *shared) recall() *material {
	if s.Dir == "" {
		return nil
	}
	// newMaterial fails if the file is missing or damaged.
	both, _ := os.ReadFile(s.servingPath())
	certPEM, _ := OnlyCertificates(both)
	m, err := newMaterial(certPEM, both, nil)
	if err != nil || time.Now().After(m.pair.Leaf.NotAfter) {
		return nil
	}
	return m
}

// SecretAnnotation, on the front's Service, names the Secret with its CA.
const SecretAnnotation = "breakwater.dev/ca-secret"

// NoReplicaServes reports whether a Service is known to use the CA in secret, and
// no replica serves behind any that does. In doubt it reports false.
func NoReplicaServes(ctx context.Context, client kubernetes.Interface, secret types.NamespacedName) bool {
	services, err := client.CoreV1().Services(secret.Namespace).List(ctx, metav1.ListOptions{})
	if err != nil {
		return false
	}
	known := false
	for _, service := range services.Items {
		if service.Annotations[SecretAnnotation] != secret.Name {
			continue
		}
		known = true
		list, err := client.DiscoveryV1().EndpointSlices(secret.Namespace).List(ctx, endpoints.Of(service.Name))
		if err != nil {
			return false
		}
		for _, slice := range list.Items {
			for _, endpoint := range slice.Endpoints {
				// A replica that is stopping has the CA too.
				if endpoints.Ready(endpoint) || ptr.Deref(endpoint.Conditions.Terminating, false) {
					return false
				}
			}
		}
	}
	return known
}
