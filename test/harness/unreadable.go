package harness

import (
	"context"
	"crypto/rand"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"path"

	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/rest"

	"breakwater.dev/breakwater/test/crdgen"
)

// A Repair undoes a fault, and waits until lists work again.
type Repair func(context.Context) error

// StoreInDroppedVersion installs a CRD, stores an object of it as v1alpha1, and then drops that
// version with no migration. It returns once lists of v1, the only version left, fail.
func (c *Cluster) StoreInDroppedVersion(ctx context.Context, group, kind string) (schema.GroupVersionResource, Repair, error) {
	crd := crdgen.Simple(group, kind, "v1alpha1", "v1")
	served := schema.GroupVersionResource{Group: group, Version: "v1", Resource: crd.Spec.Names.Plural}
	list := path.Join("/apis", group, served.Version, served.Resource)
	dropped, kept := crd.Spec.Versions[0], crd.Spec.Versions[1]
	dropped.Storage, kept.Storage = false, true
	keep := func(ctx context.Context, versions ...apiextensionsv1.CustomResourceDefinitionVersion) error {
		return c.EditCRD(ctx, crd.Name, func(crd *CRD) { crd.Spec.Versions = versions })
	}
	repair := func(ctx context.Context) error {
		if err := keep(ctx, dropped, kept); err != nil {
			return err
		}
		return c.awaitList(ctx, list, true)
	}

	if err := c.InstallCRDs(ctx, crd); err != nil {
		return served, nil, err
	}
	if err := c.CreateObject(ctx, crd, dropped.Name, "stranded"); err != nil {
		return served, nil, err
	}
	if err := keep(ctx, dropped, kept); err != nil {
		return served, nil, err
	}
	// The API server lets a version go once it is told that nothing is stored in it.
	_, err := c.Extensions.ApiextensionsV1().CustomResourceDefinitions().Patch(ctx, crd.Name, types.MergePatchType,
		[]byte(`{"status":{"storedVersions":["v1"]}}`), metav1.PatchOptions{}, "status")
	if err := errors.Join(err, keep(ctx, kept)); err != nil {
		return served, nil, err
	}
	return served, repair, c.awaitList(ctx, list, false)
}

// CreateObject creates an empty object of an installed CRD in the namespace "default", once the API server takes it.
func (c *Cluster) CreateObject(ctx context.Context, crd *CRD, version, name string) error {
	gv := schema.GroupVersion{Group: crd.Spec.Group, Version: version}
	object := &unstructured.Unstructured{}
	object.SetGroupVersionKind(gv.WithKind(crd.Spec.Names.Kind))
	object.SetName(name)
	return Until(ctx, func(ctx context.Context) error {
		_, err := c.Dynamic.Resource(gv.WithResource(crd.Spec.Names.Plural)).Namespace(metav1.NamespaceDefault).Create(ctx, object, metav1.CreateOptions{})
		return err
	})
}

// StoreUnderLostKey leaves the Secret default/lost-key in etcd, encrypted with a key that the API
// server does not have. It returns once lists of Secrets fail.
//
// It writes to etcd itself, which spares two restarts. Without its key, a ciphertext is as good as random bytes.
func (c *Cluster) StoreUnderLostKey(ctx context.Context) (Repair, error) {
	const list = "/api/v1/secrets"
	key, ciphertext := []byte("/registry/secrets/default/lost-key"), make([]byte, 256)
	_, _ = rand.Read(ciphertext) // never fails
	if err := c.callEtcd(ctx, "put", etcdRequest{Key: key, Value: append([]byte("k8s:enc:aescbc:v1:lost:"), ciphertext...)}); err != nil {
		return nil, err
	}
	repair := func(ctx context.Context) error {
		if err := c.callEtcd(ctx, "deleterange", etcdRequest{Key: key}); err != nil {
			return err
		}
		return c.awaitList(ctx, list, true)
	}
	return repair, c.awaitList(ctx, list, false)
}

type etcdRequest struct {
	Key   []byte `json:"key"`
	Value []byte `json:"value,omitempty"`
}

func (c *Cluster) callEtcd(ctx context.Context, method string, request etcdRequest) error {
	body, err := json.Marshal(request)
	if err != nil {
		return err
	}
	reply, err := Do(ctx, &rest.Config{Host: c.etcdURL}, http.MethodPost, "/v3/kv/"+method, body)
	if err != nil {
		return err
	}
	return reply.Expect(http.StatusOK)
}

// awaitList waits until a list, paged as Argo CD's are, works or fails.
func (c *Cluster) awaitList(ctx context.Context, path string, works bool) error {
	return Until(ctx, func(ctx context.Context) error {
		reply, err := Get(ctx, c.Config(c.Admin), path+"?limit=500")
		if err == nil && (works && reply.Status != http.StatusOK || !works && reply.Status < http.StatusInternalServerError) {
			return fmt.Errorf("%s is %d: %.300s", path, reply.Status, reply.Body)
		}
		return err
	})
}
