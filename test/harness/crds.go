package harness

import (
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"slices"

	"golang.org/x/sync/errgroup"
	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/yaml"
	"k8s.io/client-go/util/retry"
)

// CRD is short for the type's real name.
type CRD = apiextensionsv1.CustomResourceDefinition

// InstallCRDs creates the CRDs and waits until each is established. Discovery and OpenAPI follow in
// their own time; see WaitServed.
func (c *Cluster) InstallCRDs(ctx context.Context, crds ...*CRD) error {
	client := c.Extensions.ApiextensionsV1().CustomResourceDefinitions()
	err := forEach(ctx, crds, func(ctx context.Context, crd *CRD) error {
		_, err := client.Create(ctx, crd, metav1.CreateOptions{})
		return err
	})
	if err != nil {
		return err
	}
	return forEach(ctx, crds, func(ctx context.Context, crd *CRD) error {
		return Until(ctx, func(ctx context.Context) error {
			live, err := client.Get(ctx, crd.Name, metav1.GetOptions{})
			if err == nil && !slices.ContainsFunc(live.Status.Conditions, isEstablished) {
				return fmt.Errorf("not established: %v", live.Status.Conditions)
			}
			return err
		})
	})
}

func isEstablished(condition apiextensionsv1.CustomResourceDefinitionCondition) bool {
	return condition.Type == apiextensionsv1.Established && condition.Status == apiextensionsv1.ConditionTrue
}

// WaitServed waits until the API server's legacy discovery lists every served version of the CRDs.
func (c *Cluster) WaitServed(ctx context.Context, crds ...*CRD) error {
	return forEach(ctx, crds, func(ctx context.Context, crd *CRD) error {
		return Until(ctx, func(context.Context) error {
			for _, version := range crd.Spec.Versions {
				if !version.Served {
					continue
				}
				list, err := c.Client.Discovery().ServerResourcesForGroupVersion(crd.Spec.Group + "/" + version.Name)
				if err != nil {
					return err
				}
				if !slices.ContainsFunc(list.APIResources, func(r metav1.APIResource) bool { return r.Name == crd.Spec.Names.Plural }) {
					return fmt.Errorf("discovery lacks it in %s", version.Name)
				}
			}
			return nil
		})
	})
}

// EditCRD applies edit to the live CRD, again if another writer got there first.
func (c *Cluster) EditCRD(ctx context.Context, name string, edit func(*CRD)) error {
	client := c.Extensions.ApiextensionsV1().CustomResourceDefinitions()
	return retry.RetryOnConflict(retry.DefaultBackoff, func() error {
		crd, err := client.Get(ctx, name, metav1.GetOptions{})
		if err != nil {
			return err
		}
		edit(crd)
		_, err = client.Update(ctx, crd, metav1.UpdateOptions{})
		return err
	})
}

func forEach(ctx context.Context, crds []*CRD, action func(context.Context, *CRD) error) error {
	group, ctx := errgroup.WithContext(ctx)
	group.SetLimit(4)
	for _, crd := range crds {
		group.Go(func() error {
			if err := action(ctx, crd); err != nil {
				return fmt.Errorf("CRD %s: %w", crd.Name, err)
			}
			return nil
		})
	}
	return group.Wait()
}

// ReadCRDs returns the CRDs in the YAML and JSON files under dir, and passes over other objects.
func ReadCRDs(dir string) ([]*CRD, error) {
	var crds []*CRD
	err := filepath.WalkDir(dir, func(path string, entry fs.DirEntry, err error) error {
		if err != nil || entry.IsDir() || !slices.Contains([]string{".yaml", ".yml", ".json"}, filepath.Ext(path)) {
			return err
		}
		found, err := readCRDFile(path)
		crds = append(crds, found...)
		return err
	})
	if err == nil && len(crds) == 0 {
		return nil, fmt.Errorf("found no CRDs under %s", dir)
	}
	return crds, err
}

func readCRDFile(path string) ([]*CRD, error) {
	file, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	defer file.Close()
	var crds []*CRD
	for decoder := yaml.NewYAMLToJSONDecoder(file); ; {
		crd := &CRD{}
		err := decoder.Decode(crd)
		switch {
		case errors.Is(err, io.EOF):
			return crds, nil
		case crd.Kind != "" && crd.Kind != "CustomResourceDefinition":
			// Another kind need not fit a CRD's fields.
		case err != nil:
			return nil, fmt.Errorf("%s: %w", path, err)
		case crd.Kind != "":
			crds = append(crds, crd)
		}
	}
}
