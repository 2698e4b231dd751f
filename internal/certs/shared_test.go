package certs

import (
	"bytes"
	"context"
	"errors"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	corev1client "k8s.io/client-go/kubernetes/typed/core/v1"
)

// secretStore is one Secret with the API server's conflict check. Its reads
// take a moment, so that replicas which start together do race.
type secretStore struct {
	corev1client.SecretInterface
	mu        sync.Mutex
	secret    corev1.Secret
	failure   error
	conflicts int
}

func (s *secretStore) Secrets(string) corev1client.SecretInterface { return s }

func (s *secretStore) Get(context.Context, string, metav1.GetOptions) (*corev1.Secret, error) {
	defer time.Sleep(time.Millisecond)
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.secret.DeepCopy(), s.failure
}

func (s *secretStore) Update(_ context.Context, secret *corev1.Secret, _ metav1.UpdateOptions) (*corev1.Secret, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if secret.ResourceVersion != s.secret.ResourceVersion {
		s.conflicts++
		return nil, apierrors.NewConflict(corev1.Resource("secrets"), secret.Name, errors.New("changed"))
	}
	s.secret = *secret.DeepCopy()
	s.secret.ResourceVersion += "+"
	return secret, nil
}

func (s *secretStore) set(caPEM, keyPEM []byte, failure error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.secret.Data, s.failure = map[string][]byte{CAName: caPEM, caKeyName: keyPEM}, failure
}

func (s *secretStore) get(key string) []byte {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.secret.Data[key]
}

func TestReplicasThatRaceShareOneCA(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		store := &secretStore{}
		var starts sync.WaitGroup
		for range 3 {
			starts.Go(func() {
				p := must(Shared(t.Context(), SharedCA{Client: store, Alone: func(context.Context) bool { return true }}, localLeaf()))
				if err := verify(p, store.get(CAName), "localhost"); err != nil {
					t.Error(err)
				}
			})
		}
		starts.Wait()
		if store.conflicts != 2 {
			t.Errorf("%d replicas lost the race, want 2", store.conflicts)
		}
	})
}

func TestSharedCAIsRestoredAndRotated(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		store := &secretStore{}
		p := must(Shared(t.Context(), SharedCA{Client: store}, localLeaf()))
		go p.Run(t.Context())
		oldCA, oldKey, next := store.get(CAName), store.get(caKeyName), must(newAuthority())

		store.set(nil, nil, nil)
		elapse(2 * secretInterval)
		if !bytes.Equal(store.get(CAName), oldCA) {
			t.Fatal("an emptied Secret did not get its CA back")
		}

		store.set(nil, nil, nil)
		if err := verify(must(Shared(t.Context(), SharedCA{Client: store}, localLeaf())), oldCA, "localhost"); err != nil {
			t.Fatalf("a replica that found the Secret empty first replaced the CA: %v", err)
		}

		both := slices.Concat(next.bundlePEM, oldCA)
		store.set(both, oldKey, nil)
		elapse(2 * secretInterval)
		if err := verify(p, oldCA, "localhost"); err != nil || !bytes.Equal(p.CABundle(), both) {
			t.Fatalf("both CAs must be published while the old one signs: %v", err)
		}

		store.set(both, next.keyPEM, nil)
		elapse(2 * secretInterval)
		if err := verify(p, next.bundlePEM, "localhost"); err != nil {
			t.Fatal(err)
		}
	})
}

func TestSharedCAThroughAnOutage(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		store := &secretStore{}
		config := SharedCA{Client: store, Dir: t.TempDir()}
		p := must(Shared(t.Context(), config, localLeaf()))
		go p.Run(t.Context())
		caPEM, caKey := store.get(CAName), store.get(caKeyName)
		if bytes.Contains(must(os.ReadFile(filepath.Join(config.Dir, "serving.pem"))), caKey) {
			t.Error("the CA's key reached the disk")
		}

		store.set(caPEM, caKey, http.ErrServerClosed)
		elapse(70 * time.Minute)
		if err := verify(p, caPEM, "localhost"); err != nil {
			t.Errorf("no renewal during the outage: %v", err)
		}
		if err := verify(must(Shared(t.Context(), config, localLeaf())), caPEM, "localhost"); err != nil {
			t.Errorf("a restart during the outage: %v", err)
		}

		// These are not outages, so an old certificate must not hide them.
		for want, failure := range map[string]error{
			"needs get and update":      apierrors.NewForbidden(corev1.Resource("secrets"), "ca", errors.New("no")),
			"does not hold a usable CA": nil,
		} {
			store.set(caPEM, nil, failure)
			if _, err := Shared(t.Context(), config, localLeaf()); err == nil || !strings.Contains(err.Error(), want) {
				t.Errorf("got %v, want %q", err, want)
			}
		}
		if !bytes.Equal(store.get(CAName), caPEM) {
			t.Error("a half-filled Secret was overwritten")
		}
	})
}

func TestAFirstReplicaDoesNotWaitForACA(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		for _, alone := range []bool{true, false} {
			start := time.Now()
			must(Shared(t.Context(), SharedCA{Client: &secretStore{}, Alone: func(context.Context) bool { return alone }}, localLeaf()))
			if waited := time.Since(start); (waited < checkInterval) != alone {
				t.Errorf("alone: %v, and it waited %v", alone, waited)
			}
		}
	})
}
