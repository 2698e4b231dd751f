package cluster

import (
	"context"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// Identity names the cluster by the UID of its kube-system namespace, which
// lasts as long as the cluster does. If that cannot be read, the result is the server's URL.
func (c *Cluster) Identity(ctx context.Context) (string, error) {
	namespace, err := c.Client.CoreV1().Namespaces().Get(ctx, metav1.NamespaceSystem, metav1.GetOptions{})
	switch {
	case apierrors.IsForbidden(err), apierrors.IsInternalError(err): // The documents do not need etcd, or the right.
		return c.Address(), nil
	case err != nil:
		return "", err
	}
	return string(namespace.UID), nil
}

// Address returns the server's URL without any user or password in it.
func (c *Cluster) Address() string {
	address := *c.server
	address.User = nil
	return address.String()
}
