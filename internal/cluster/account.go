package cluster

import (
	"context"
	"fmt"

	authorizationv1 "k8s.io/api/authorization/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// MissingPermissions returns what Breakwater's account lacks in order to watch
// CRDs and APIServices, each as "verb resource.group".
func (c *Cluster) MissingPermissions(ctx context.Context) (missing []string, err error) {
	for _, needed := range []authorizationv1.ResourceAttributes{
		{Verb: "get", Group: crdResource.Group, Resource: crdResource.Resource},
		{Verb: "list", Group: crdResource.Group, Resource: crdResource.Resource},
		{Verb: "watch", Group: crdResource.Group, Resource: crdResource.Resource},
		{Verb: "list", Group: apiServiceResource.Group, Resource: apiServiceResource.Resource},
		{Verb: "watch", Group: apiServiceResource.Group, Resource: apiServiceResource.Resource},
	} {
		review := &authorizationv1.SelfSubjectAccessReview{Spec: authorizationv1.SelfSubjectAccessReviewSpec{ResourceAttributes: &needed}}
		review, err := c.Client.AuthorizationV1().SelfSubjectAccessReviews().Create(ctx, review, metav1.CreateOptions{})
		if err != nil {
			return nil, err
		}
		if !review.Status.Allowed {
			missing = append(missing, fmt.Sprintf("%s %s.%s", needed.Verb, needed.Resource, needed.Group))
		}
	}
	return missing, nil
}

// Identity names the cluster by the UID of its kube-system namespace, which
// lasts as long as the cluster does. An account that may not read it gets the server's URL.
func (c *Cluster) Identity(ctx context.Context) (string, error) {
	namespace, err := c.Client.CoreV1().Namespaces().Get(ctx, metav1.NamespaceSystem, metav1.GetOptions{})
	switch {
	case apierrors.IsForbidden(err):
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
