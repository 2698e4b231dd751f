package argocd

import (
	"cmp"
	"context"
	"crypto/sha256"
	"encoding/base64"
	"encoding/json"
	"fmt"
	"maps"
	"net/url"
	"slices"

	admissionv1 "k8s.io/api/admissionregistration/v1"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"breakwater.dev/breakwater/internal/argocd"
	"breakwater.dev/breakwater/internal/connect"
)

// "disconnect --hold" has the API server refuse any write that would route a held cluster to Breakwater again. That
// stops every owner alike, needs nothing running, and lets a commit that drops the route apply as usual.

const (
	// heldAnnotation holds a routeHold.
	heldAnnotation   = "breakwater.dev/held-direct"
	routeHoldVersion = 1

	admissionPath = "/apis/admissionregistration.k8s.io/v1"
	policies      = "validatingadmissionpolicies"
	bindings      = "validatingadmissionpolicybindings"
	// Kubernetes 1.29 has no policies. There a webhook with no server, and the same condition, refuses the same writes.
	webhooks = "validatingwebhookconfigurations"

	heldMessage = `"breakwater disconnect argocd --hold" keeps this cluster direct. Take the route to Breakwater out of this ` +
		`object's source, or lift the hold with "breakwater connect argocd" or "breakwater disconnect argocd --hold=false"`
)

// routeHold is the set of clusters that are held direct.
type routeHold struct {
	Version int `json:"version"`
	// Clusters is by server.
	Clusters map[string]heldCluster `json:"clusters"`
	// Proxies are Breakwater's addresses, as HOST or HOST:PORT.
	Proxies []string `json:"proxies"`

	// keptIn is the resource that has the annotation: bindings or webhooks.
	keptIn string
}

type heldCluster struct {
	Secrets []string `json:"secrets,omitempty"`
	// Routed says that it went through Breakwater until the hold.
	Routed bool `json:"routed,omitempty"`
}

func (a *ArgoCD) routeHoldName() string { return "breakwater-held-direct." + a.Namespace }

// readRouteHold returns one with no clusters if there is none.
func (a *ArgoCD) readRouteHold(ctx context.Context) (routeHold, error) {
	h := routeHold{Version: routeHoldVersion, Clusters: map[string]heldCluster{}}
	for _, resource := range []string{bindings, webhooks} {
		var list metav1.PartialObjectMetadataList
		err := argocd.Read(ctx, a.Client.Discovery().RESTClient().Get().AbsPath(admissionPath, resource).Param("fieldSelector", "metadata.name="+a.routeHoldName()), &list)
		if apierrors.IsNotFound(err) {
			continue
		} else if err != nil {
			return h, fmt.Errorf("looking for a hold of disconnect: %w", err)
		}
		if h.keptIn = cmp.Or(h.keptIn, resource); len(list.Items) == 0 {
			continue
		}
		var found routeHold
		if err := json.Unmarshal([]byte(list.Items[0].Annotations[heldAnnotation]), &found); err != nil || found.Version != routeHoldVersion || found.Clusters == nil {
			return h, fmt.Errorf("the annotation %s of %s/%s is damaged or of a newer breakwater: use that one, or delete the object", heldAnnotation, resource, a.routeHoldName())
		}
		found.keptIn = resource
		return found, nil
	}
	return h, nil
}

func (h routeHold) has(server string) bool {
	_, held := h.Clusters[server]
	return held
}

func (h routeHold) clone() routeHold {
	h.Clusters, h.Proxies = maps.Clone(h.Clusters), slices.Clone(h.Proxies)
	return h
}

// probeName is a Secret that only this very hold refuses, and so shows when the API server has taken it up.
func (h routeHold) probeName() string {
	return fmt.Sprintf("breakwater-probe-%.8x", sha256.Sum256(connect.JSON(h)))
}

// refusal is a CEL expression that is true for the requests to refuse. A held Secret cannot be deleted either: an owner
// that replaces it would then fail to create it again, and Argo CD would lose the cluster.
func (h routeHold) refusal() string {
	secrets, servers, needles := []string{h.probeName()}, []string{}, []string{}
	for server, cluster := range h.Clusters {
		secrets, servers = append(secrets, cluster.Secrets...), append(servers, string(connect.JSON(server)))
	}
	for _, host := range h.Proxies {
		needles = append(needles, needlesFor(host)...)
	}
	return fmt.Sprintf(`request.resource.resource == 'secrets'
  ? (object == null ? oldObject : object).metadata.name in %s && (object == null
    ? request.userInfo.username != 'system:serviceaccount:kube-system:namespace-controller'
    : %s.exists(route, object.?data.?config.orValue('').contains(route)))
  : object.spec.template.?metadata.?annotations[?'%[3]s'].hasValue() &&
    %[4]s.exists(server, object.spec.template.metadata.annotations['%[3]s'].contains(server))`,
		connect.JSON(sortedSet(secrets)), connect.JSON(sortedSet(needles)), proxyAnnotation, connect.JSON(sortedSet(servers)))
}

// needlesFor returns texts of which the base64 of a config holds one if its proxyUrl is at host. CEL cannot decode
// base64, so each spelling of the address is encoded at each of the three offsets that it may have.
func needlesFor(host string) (needles []string) {
	endings := []string{`"`, "/", `\`}
	if service, isService := argocd.ServiceAt((&url.URL{Host: host}).Hostname()); isService {
		host, endings = service.Name+"."+service.Namespace, []string{":", ".svc"}
	}
	for _, start := range []string{"/", "@"} {
		for _, ending := range endings {
			text := start + host + ending
			for offset := range 3 {
				encoded := base64.StdEncoding.EncodeToString(append(make([]byte, offset), text...))
				// The characters at the ends share their bits with the neighbours.
				needles = append(needles, encoded[(offset*8+5)/6:(offset+len(text))*8/6])
			}
		}
	}
	return needles
}

type admissionObject struct {
	resource string
	manifest []byte
}

// objects returns the hold's objects. The last has the annotation, and brings the hold into force.
func (h routeHold) objects(name, namespace string) []admissionObject {
	kind := func(kind string) metav1.TypeMeta {
		return metav1.TypeMeta{APIVersion: admissionv1.SchemeGroupVersion.String(), Kind: kind}
	}
	rule := func(group string, resources []string, operations ...admissionv1.OperationType) admissionv1.RuleWithOperations {
		return admissionv1.RuleWithOperations{Operations: operations, Rule: admissionv1.Rule{APIGroups: []string{group}, APIVersions: []string{"v1"}, Resources: resources}}
	}
	secrets := rule("", []string{"secrets"}, admissionv1.Create, admissionv1.Update, admissionv1.Delete)
	workloads := rule("apps", []string{"statefulsets", "deployments"}, admissionv1.Create, admissionv1.Update)
	inNamespace := &metav1.LabelSelector{MatchLabels: map[string]string{corev1.LabelMetadataName: namespace}}
	annotated := metav1.ObjectMeta{Name: name, Annotations: map[string]string{heldAnnotation: string(connect.JSON(h))}}
	if h.keptIn == webhooks {
		return []admissionObject{{webhooks, connect.JSON(admissionv1.ValidatingWebhookConfiguration{
			TypeMeta: kind("ValidatingWebhookConfiguration"), ObjectMeta: annotated,
			Webhooks: []admissionv1.ValidatingWebhook{{
				Name: name + ".breakwater.dev", Rules: []admissionv1.RuleWithOperations{secrets, workloads}, NamespaceSelector: inNamespace,
				MatchConditions: []admissionv1.MatchCondition{{Name: "routes-to-breakwater", Expression: h.refusal()}},
				ClientConfig:    admissionv1.WebhookClientConfig{Service: &admissionv1.ServiceReference{Namespace: namespace, Name: "refused-by-breakwater-disconnect-hold"}},
				SideEffects:     new(admissionv1.SideEffectClassNone), AdmissionReviewVersions: []string{"v1"}, TimeoutSeconds: new(int32(1)),
			}},
		})}}
	}
	return []admissionObject{{policies, connect.JSON(admissionv1.ValidatingAdmissionPolicy{
		TypeMeta: kind("ValidatingAdmissionPolicy"), ObjectMeta: metav1.ObjectMeta{Name: name},
		Spec: admissionv1.ValidatingAdmissionPolicySpec{
			MatchConstraints: &admissionv1.MatchResources{
				NamespaceSelector: inNamespace, ResourceRules: []admissionv1.NamedRuleWithOperations{{RuleWithOperations: secrets}, {RuleWithOperations: workloads}},
			},
			// After the default reason, Invalid, an apply with force would try to delete the object.
			Validations: []admissionv1.Validation{{Expression: "!(" + h.refusal() + ")", Message: heldMessage, Reason: new(metav1.StatusReasonForbidden)}},
		},
	})}, {bindings, connect.JSON(admissionv1.ValidatingAdmissionPolicyBinding{
		TypeMeta: kind("ValidatingAdmissionPolicyBinding"), ObjectMeta: annotated,
		Spec: admissionv1.ValidatingAdmissionPolicyBindingSpec{PolicyName: name, ValidationActions: []admissionv1.ValidationAction{admissionv1.Deny}},
	})}}
}
