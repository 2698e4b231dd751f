package certs

import (
	"context"
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"slices"

	"github.com/gofrs/flock"
	"k8s.io/klog/v2"

	"breakwater.dev/breakwater/cache"
)

const (
	// CAName is the CA's certificate, both as a file and as a key of a Secret.
	CAName    = "ca.crt"
	caKeyName = "ca.key"
)

// SelfSigned serves certificates signed by a CA that it keeps in dir, and whose
// certificate it writes to dir/ca.crt. If dir is empty or cannot be written,
// the CA lasts as long as the process.
func SelfSigned(ctx context.Context, dir string, leaf Leaf) (*Provider, error) {
	ca, err := newAuthority()
	if err != nil {
		return nil, err
	}
	if dir != "" {
		ca = keepAuthority(klog.FromContext(ctx), dir, ca)
	}
	first, err := ca.renew(nil, leaf)
	if err != nil {
		return nil, err
	}
	return newProvider("self-signed", first, func(_ context.Context, current *material) (*material, error) {
		return ca.renew(current, leaf)
	}), nil
}

// keepAuthority returns the CA in dir, after storing fresh there if it has none.
func keepAuthority(log klog.Logger, dir string, fresh *authority) *authority {
	// The key's file holds the certificate too, so that one write stores both.
	keyPath, certPath := filepath.Join(dir, caKeyName), filepath.Join(dir, CAName)

	// Processes that start together must agree on one CA. The writes below report a folder that cannot be used.
	if lock := flock.New(dir, flock.SetFlag(os.O_RDONLY)); os.MkdirAll(dir, 0o755) == nil && lock.Lock() == nil {
		defer lock.Close()
	}
	ca, err := readAuthority(keyPath)
	if err != nil {
		if !errors.Is(err, fs.ErrNotExist) {
			log.Error(err, "Replacing an unusable CA; clients must be given the new one", "path", keyPath)
		}
		ca = fresh
		if err := cache.WriteFile(keyPath, 0o600, fresh.keyPEM, fresh.bundlePEM); err != nil {
			log.Error(err, "Cannot keep the CA, so it will change at each start; give a writable --cache-dir, or --tls-cert-file")
			return ca
		}
	}
	if published, _ := os.ReadFile(certPath); !slices.Equal(published, ca.bundlePEM) {
		if err := cache.WriteFile(certPath, 0o644, ca.bundlePEM); err != nil {
			log.Error(err, "Cannot write the CA's certificate; give a writable --cache-dir")
			return ca
		}
	}
	log.Info("Serving a self-signed certificate; give clients its CA", "path", certPath)
	return ca
}

func readAuthority(path string) (*authority, error) {
	both, err := os.ReadFile(path)
	if err != nil {
		return nil, err
	}
	return parseAuthority(both, both)
}
