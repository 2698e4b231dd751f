package harness

import (
	"context"
	"fmt"

	authenticationv1 "k8s.io/api/authentication/v1"
	authorizationv1 "k8s.io/api/authorization/v1"
	corev1 "k8s.io/api/core/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/rest"
	"k8s.io/utils/ptr"
)

// User is a caller's credentials. The zero value is anonymous.
type User struct {
	// Name is what the API server calls the user, in RBAC and in the audit log.
	Name        string
	Token       string
	Certificate KeyPair
}

func (u User) config(url string, ca []byte) *rest.Config {
	return &rest.Config{
		Host:            url,
		BearerToken:     u.Token,
		TLSClientConfig: rest.TLSClientConfig{CAData: ca, CertData: u.Certificate.Cert, KeyData: u.Certificate.Key},
		QPS:             -1,
	}
}

// Rule allows verbs on one resource.
func Rule(group, resource string, verbs ...string) rbacv1.PolicyRule {
	return rbacv1.PolicyRule{APIGroups: []string{group}, Resources: []string{resource}, Verbs: verbs}
}

// NewUser creates the ServiceAccount default/name, grants it rules, and returns it with a token.
func (c *Cluster) NewUser(ctx context.Context, name string, rules ...rbacv1.PolicyRule) (User, error) {
	user, err := c.ServiceAccount(ctx, metav1.NamespaceDefault, name)
	if err != nil {
		return User{}, err
	}
	return user, c.Grant(ctx, user, rules...)
}

// ServiceAccount returns a new token, good for a day, for an account that it creates if need be.
func (c *Cluster) ServiceAccount(ctx context.Context, namespace, name string) (User, error) {
	if err := c.EnsureNamespace(ctx, namespace); err != nil {
		return User{}, err
	}
	accounts := c.Client.CoreV1().ServiceAccounts(namespace)
	_, err := accounts.Create(ctx, &corev1.ServiceAccount{ObjectMeta: metav1.ObjectMeta{Name: name}}, metav1.CreateOptions{})
	if ignoreExists(err) != nil {
		return User{}, err
	}
	request := &authenticationv1.TokenRequest{Spec: authenticationv1.TokenRequestSpec{ExpirationSeconds: ptr.To[int64](24 * 60 * 60)}}
	request, err = accounts.CreateToken(ctx, name, request, metav1.CreateOptions{})
	if err != nil {
		return User{}, err
	}
	return User{Name: "system:serviceaccount:" + namespace + ":" + name, Token: request.Status.Token}, nil
}

// CertificateUser returns a user who holds a client certificate and no token.
func (c *Cluster) CertificateUser(name string, groups ...string) (User, error) {
	pair, err := c.Authority.Client(name, groups...)
	return User{Name: name, Certificate: pair}, err
}

// Grant allows user the rules in all namespaces, and waits until that has taken effect. It replaces
// an earlier Grant to the same user.
func (c *Cluster) Grant(ctx context.Context, user User, rules ...rbacv1.PolicyRule) error {
	if len(rules) == 0 {
		return nil
	}
	meta := metav1.ObjectMeta{Name: grantName(user)}
	// RBAC objects are created by an update if they do not exist.
	if _, err := c.Client.RbacV1().ClusterRoles().Update(ctx, &rbacv1.ClusterRole{ObjectMeta: meta, Rules: rules}, metav1.UpdateOptions{}); err != nil {
		return err
	}
	binding := &rbacv1.ClusterRoleBinding{
		ObjectMeta: meta,
		RoleRef:    rbacv1.RoleRef{APIGroup: rbacv1.GroupName, Kind: "ClusterRole", Name: meta.Name},
		Subjects:   []rbacv1.Subject{{APIGroup: rbacv1.GroupName, Kind: rbacv1.UserKind, Name: user.Name}},
	}
	if _, err := c.Client.RbacV1().ClusterRoleBindings().Update(ctx, binding, metav1.UpdateOptions{}); err != nil {
		return err
	}
	return c.WaitAllowed(ctx, user, "", rules...)
}

// GrantPresentGroups allows user everything in the API groups that exist now, and nothing in later ones.
func (c *Cluster) GrantPresentGroups(ctx context.Context, user User) error {
	groups, err := c.Client.Discovery().ServerGroups()
	if err != nil {
		return err
	}
	rule := rbacv1.PolicyRule{Resources: []string{"*"}, Verbs: []string{"*"}}
	for _, group := range groups.Groups {
		rule.APIGroups = append(rule.APIGroups, group.Name)
	}
	return c.Grant(ctx, user, rule)
}

// Revoke deletes what Grant gave user. The API server notices a moment later.
func (c *Cluster) Revoke(ctx context.Context, user User) error {
	return c.Client.RbacV1().ClusterRoleBindings().Delete(ctx, grantName(user), metav1.DeleteOptions{})
}

func grantName(user User) string { return "harness:" + user.Name }

// WaitAllowed waits until RBAC's cache lets user do the first thing that each rule names.
func (c *Cluster) WaitAllowed(ctx context.Context, user User, namespace string, rules ...rbacv1.PolicyRule) error {
	for _, rule := range rules {
		review := &authorizationv1.SubjectAccessReview{Spec: authorizationv1.SubjectAccessReviewSpec{User: user.Name}}
		if len(rule.NonResourceURLs) > 0 {
			review.Spec.NonResourceAttributes = &authorizationv1.NonResourceAttributes{Verb: first(rule.Verbs), Path: first(rule.NonResourceURLs)}
		} else {
			review.Spec.ResourceAttributes = &authorizationv1.ResourceAttributes{
				Namespace: namespace, Verb: first(rule.Verbs), Group: first(rule.APIGroups),
				Resource: first(rule.Resources), Name: first(rule.ResourceNames),
			}
		}
		err := Until(ctx, func(ctx context.Context) error {
			answer, err := c.Client.AuthorizationV1().SubjectAccessReviews().Create(ctx, review, metav1.CreateOptions{})
			if err == nil && !answer.Status.Allowed {
				return fmt.Errorf("%s is not allowed %s", user.Name, rule.String())
			}
			return err
		})
		if err != nil {
			return err
		}
	}
	return nil
}

// EnsureNamespace creates the namespace unless it exists.
func (c *Cluster) EnsureNamespace(ctx context.Context, name string) error {
	_, err := c.Client.CoreV1().Namespaces().Create(ctx, &corev1.Namespace{ObjectMeta: metav1.ObjectMeta{Name: name}}, metav1.CreateOptions{})
	return ignoreExists(err)
}

func ignoreExists(err error) error {
	if apierrors.IsAlreadyExists(err) {
		return nil
	}
	return err
}

func first(values []string) string {
	if len(values) == 0 {
		return ""
	}
	return values[0]
}
