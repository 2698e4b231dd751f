package certs

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"os"
	"time"

	certutil "k8s.io/client-go/util/cert"
)

// Files names a user's own certificate. CA is optional.
type Files struct {
	Cert, Key, CA string
}

// FromFiles serves the pair in the given files, and follows changes to them.
func FromFiles(files Files) (*Provider, error) {
	if files.Cert == "" || files.Key == "" {
		return nil, errors.New("--tls-cert-file and --tls-private-key-file must be given together")
	}
	first, err := files.load(context.Background(), nil)
	if err != nil {
		return nil, err
	}
	return newProvider(files.Cert, first, files.load), nil
}

func (f Files) load(_ context.Context, current *material) (*material, error) {
	var read material
	var err error
	if read.certPEM, err = readPEM(f.Cert); err != nil {
		return nil, fmt.Errorf("--tls-cert-file: %w", err)
	}
	if read.keyPEM, err = readPEM(f.Key); err != nil {
		return nil, fmt.Errorf("--tls-private-key-file: %w", err)
	}
	if f.CA != "" {
		if read.caPEM, err = ReadCA(f.CA); err != nil {
			return nil, fmt.Errorf("--tls-ca-file: %w", err)
		}
	}
	if current != nil && read.equal(current) {
		return current, nil
	}
	loaded, err := newMaterial(read.certPEM, read.keyPEM, read.caPEM)
	if err != nil {
		return nil, fmt.Errorf("--tls-cert-file %s and --tls-private-key-file %s are not a certificate and its key: %w", f.Cert, f.Key, err)
	}
	if expiry := loaded.pair.Leaf.NotAfter; time.Now().After(expiry) {
		return nil, fmt.Errorf("--tls-cert-file %s expired at %s: renew it", f.Cert, expiry.Format(time.RFC3339))
	}
	return loaded, nil
}

// readPEM reads a PEM file. It drops a byte order mark, which would hide the
// first block from the decoder.
func readPEM(path string) ([]byte, error) {
	data, err := os.ReadFile(path)
	return bytes.TrimPrefix(data, []byte("\ufeff")), err
}

// ReadCA returns the certificates in a PEM file and nothing else, so that a key
// kept in the same file is never published with them.
func ReadCA(path string) ([]byte, error) {
	data, err := readPEM(path)
	if err != nil {
		return nil, err
	}
	bundle, err := OnlyCertificates(data)
	if err != nil {
		return nil, fmt.Errorf("%s: %w", path, err)
	}
	return bundle, nil
}

// OnlyCertificates re-encodes the certificates in data, and fails if there is none.
func OnlyCertificates(data []byte) ([]byte, error) {
	parsed, err := certutil.ParseCertsPEM(bytes.TrimPrefix(data, []byte("\ufeff")))
	if err != nil {
		return nil, err
	}
	return certutil.EncodeCertificates(parsed...)
}
