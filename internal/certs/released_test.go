package certs

import (
	"bytes"
	"encoding/json"
	"net/http"
	"os"
	"path/filepath"
	"testing"
	"testing/synctest"
	"time"
)

// The binary of that commit wrote these: its Secret, and its cache's tls folder with and
// without --ca-secret. The keys were made for this test, and nothing trusts them.
const released = "testdata/7b01cb3"

func TestWhatRelease7b01cb3StoredIsStillUsed(t *testing.T) {
	dir := t.TempDir()
	if err := os.CopyFS(dir, os.DirFS(released)); err != nil {
		t.Fatal(err)
	}
	synctest.Test(t, func(t *testing.T) {
		store := &secretStore{}
		if err := json.Unmarshal(must(os.ReadFile(filepath.Join(dir, "breakwater-ca.json"))), &store.secret); err != nil {
			t.Fatal(err)
		}
		// The certificates expire, so the test's clock goes to the day after they were made.
		time.Sleep(time.Until(store.secret.CreationTimestamp.Add(24 * time.Hour)))

		ownCA := must(os.ReadFile(filepath.Join(dir, "self-signed", CAName)))
		if err := verify(must(SelfSigned(t.Context(), filepath.Join(dir, "self-signed"), localLeaf())), ownCA, "localhost"); err != nil {
			t.Errorf("the folder's CA: %v", err)
		}

		sharedCA, version := store.get(CAName), store.secret.ResourceVersion
		p := must(Shared(t.Context(), SharedCA{Client: store}, localLeaf()))
		if err := verify(p, sharedCA, "localhost"); err != nil || !bytes.Equal(p.CABundle(), sharedCA) || store.secret.ResourceVersion != version || !IsOwnCA(sharedCA) {
			t.Errorf("the Secret's CA is not used as it is: %v", err)
		}

		store.failure = http.ErrServerClosed
		if err := verify(must(Shared(t.Context(), SharedCA{Client: store, Dir: filepath.Join(dir, "shared")}, localLeaf())), sharedCA, "localhost"); err != nil {
			t.Errorf("the folder's serving certificate, in an outage: %v", err)
		}
	})
}
