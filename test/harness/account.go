package harness

import (
	"context"

	rbacv1 "k8s.io/api/rbac/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// BreakwaterAccount sets up the least-privileged ServiceAccount that Breakwater runs under, and
// returns it with a new token. It may be called any number of times.
func (c *Cluster) BreakwaterAccount(ctx context.Context) (User, error) {
	account, err := c.ServiceAccount(ctx, "breakwater", "breakwater")
	if err != nil {
		return User{}, err
	}
	read := []string{"get", "list", "watch"}
	clusterIdentity := Rule("", "namespaces", "get")
	clusterIdentity.ResourceNames = []string{metav1.NamespaceSystem}
	err = c.Grant(ctx, account,
		Rule("apiextensions.k8s.io", "customresourcedefinitions", read...),
		Rule("apiregistration.k8s.io", "apiservices", read...),
		Rule("admissionregistration.k8s.io", "validatingwebhookconfigurations", read...),
		Rule("admissionregistration.k8s.io", "mutatingwebhookconfigurations", read...),
		Rule("discovery.k8s.io", "endpointslices", read...),
		Rule("", "services", read...),
		clusterIdentity,
		Rule("authentication.k8s.io", "tokenreviews", "create"),
		Rule("authorization.k8s.io", "subjectaccessreviews", "create"),
	)
	if err != nil {
		return User{}, err
	}

	binding := &rbacv1.RoleBinding{
		ObjectMeta: metav1.ObjectMeta{Name: "breakwater-authentication-reader"},
		RoleRef:    rbacv1.RoleRef{APIGroup: rbacv1.GroupName, Kind: "Role", Name: "extension-apiserver-authentication-reader"},
		Subjects:   []rbacv1.Subject{{APIGroup: rbacv1.GroupName, Kind: rbacv1.UserKind, Name: account.Name}},
	}
	if _, err := c.Client.RbacV1().RoleBindings(metav1.NamespaceSystem).Create(ctx, binding, metav1.CreateOptions{}); ignoreExists(err) != nil {
		return User{}, err
	}
	authentication := Rule("", "configmaps", "get")
	authentication.ResourceNames = []string{"extension-apiserver-authentication"}
	return account, c.WaitAllowed(ctx, account, metav1.NamespaceSystem, authentication)
}
