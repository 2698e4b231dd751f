package harness

import (
	"context"
	"errors"
	"fmt"
	"io"
	"path/filepath"
	"slices"
	"strings"
	"sync"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/util/yaml"
)

// The account of a release with the extension API has every right that the chart can grant.
var renderAccount = sync.OnceValues(func() ([]*unstructured.Unstructured, error) {
	// The result is shared by all callers, so no one caller's context may cancel it.
	rendered, err := RenderChart(context.Background(), "--set=apiService.enabled=true")
	if err != nil {
		return nil, err
	}
	objects, err := ParseObjects(rendered)
	return slices.DeleteFunc(objects, func(object *unstructured.Unstructured) bool {
		return !slices.Contains([]string{"ServiceAccount", "Secret", "Role", "RoleBinding", "ClusterRole", "ClusterRoleBinding"}, object.GetKind())
	}), err
})

// Chart returns the path of the checkout's Helm chart.
func Chart() (string, error) {
	root, err := Root()
	return filepath.Join(root, "manifests", "chart"), err
}

// RenderChart returns the manifests of the release breakwater/breakwater. flags are Helm's, and may name another namespace.
func RenderChart(ctx context.Context, flags ...string) (string, error) {
	chart, err := Chart()
	if err != nil {
		return "", err
	}
	output, err := Helm(ctx, nil, append([]string{"template", "breakwater", chart, "--namespace=breakwater", "--kube-version=" + string(Newest)}, flags...)...)
	return output.Stdout, err
}

// ParseObjects decodes YAML documents, and leaves out the empty ones.
func ParseObjects(manifests string) ([]*unstructured.Unstructured, error) {
	var objects []*unstructured.Unstructured
	for decoder := yaml.NewYAMLToJSONDecoder(strings.NewReader(manifests)); ; {
		object := &unstructured.Unstructured{}
		switch err := decoder.Decode(&object.Object); {
		case errors.Is(err, io.EOF):
			return objects, nil
		case err != nil:
			return nil, err
		case len(object.Object) > 0:
			objects = append(objects, object)
		}
	}
}

// BreakwaterAccount installs the chart's own ServiceAccount, its RBAC and its empty CA Secret,
// breakwater/breakwater-ca, and returns the account with a new token. It may be called any number
// of times.
func (c *Cluster) BreakwaterAccount(ctx context.Context) (User, error) {
	objects, err := renderAccount()
	if err != nil {
		return User{}, fmt.Errorf("rendering the chart: %w", err)
	}
	if err := c.EnsureNamespace(ctx, "breakwater"); err != nil {
		return User{}, err
	}
	for _, object := range objects {
		resource := object.GroupVersionKind().GroupVersion().WithResource(strings.ToLower(object.GetKind()) + "s")
		_, err := c.Dynamic.Resource(resource).Namespace(object.GetNamespace()).Create(ctx, object.DeepCopy(), metav1.CreateOptions{})
		if ignoreExists(err) != nil {
			return User{}, err
		}
	}
	account, err := c.ServiceAccount(ctx, "breakwater", "breakwater")
	if err != nil {
		return User{}, err
	}
	ca, authentication := Rule("", "secrets", "get"), Rule("", "configmaps", "get")
	ca.ResourceNames, authentication.ResourceNames = []string{"breakwater-ca"}, []string{"extension-apiserver-authentication"}
	return account, errors.Join(
		c.WaitAllowed(ctx, account, "", Rule("apiextensions.k8s.io", "customresourcedefinitions", "list")),
		c.WaitAllowed(ctx, account, "breakwater", ca),
		c.WaitAllowed(ctx, account, metav1.NamespaceSystem, authentication),
	)
}
