package diagnose

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	admissionv1 "k8s.io/api/admissionregistration/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apiserver/pkg/admission"
	"k8s.io/apiserver/pkg/admission/plugin/cel"
	"k8s.io/apiserver/pkg/admission/plugin/webhook"
	"k8s.io/apiserver/pkg/admission/plugin/webhook/predicates/rules"
	"k8s.io/apiserver/pkg/authentication/serviceaccount"
	"k8s.io/apiserver/pkg/authorization/authorizer"
	"k8s.io/apiserver/pkg/cel/environment"
	"k8s.io/utils/ptr"
)

// answer is ordered so that "and" is min and "or" is max.
type answer int

const (
	no answer = iota
	unknown
	yes
)

// verdict says whether a request would go to a webhook, and why.
type verdict struct {
	answer  answer
	reasons []string
}

func (v verdict) and(other verdict) verdict {
	switch {
	case other.answer < v.answer:
		return other
	case other.answer > v.answer:
		return v
	}
	return verdict{v.answer, slices.Concat(v.reasons, other.reasons)}
}

// knownLabels are the labels of an object, or only some of them.
type knownLabels struct {
	set      labels.Set
	complete bool
}

// podRequest is the creation of one of a Service's pods, as far as it is known.
type podRequest struct {
	pod      *corev1.Pod
	complete bool
	creator  string
}

func (r podRequest) attributes() admission.Attributes {
	return admission.NewAttributesRecord(r.pod, nil, corev1.SchemeGroupVersion.WithKind("Pod"), r.pod.Namespace, "",
		corev1.SchemeGroupVersion.WithResource("pods"), "", admission.Create, &metav1.CreateOptions{}, false,
		serviceaccount.UserInfo(metav1.NamespaceSystem, r.creator, ""))
}

// guardsPods reports whether pods cannot be created while the webhook is down, selectors aside.
func (w Webhook) guardsPods() bool {
	request := podRequest{pod: &corev1.Pod{ObjectMeta: metav1.ObjectMeta{Namespace: metav1.NamespaceDefault}}}
	return w.FailsClosed && slices.ContainsFunc(w.Match.Rules, func(rule admissionv1.RuleWithOperations) bool {
		return (&rules.Matcher{Rule: rule, Attr: request.attributes()}).Matches()
	})
}

// mustAdmitPodsOf says whether all pods behind a Service must pass a webhook whose
// rules match pod creation. One workload that can start is enough to recover.
func (p *ruleRun) mustAdmitPodsOf(match WebhookMatch, ref ServiceRef) verdict {
	result := selects(match.NamespaceSelector, p.namespaceLabels(ref.Namespace), "namespaceSelector", "the namespace "+ref.Namespace)
	for _, request := range p.podsOf(ref) {
		if result.answer != no {
			result = result.and(p.matchesPod(match, request, "the pods of "+ref.object().String()))
		}
	}
	result.reasons = slices.Compact(result.reasons)
	return result
}

// matchesPod applies a webhook's objectSelector and matchConditions. what names the pod for people.
func (p *ruleRun) matchesPod(match WebhookMatch, request podRequest, what string) verdict {
	result := selects(match.ObjectSelector, knownLabels{request.pod.Labels, request.complete}, "objectSelector", what)
	if result.answer != no && len(match.MatchConditions) > 0 {
		return result.and(p.conditionsHold(match, request))
	}
	return result
}

func (s *State) namespaceLabels(name string) knownLabels {
	// A namespace that does not exist yet will be created with no labels.
	known := knownLabels{labels.Set{}, s.Coverage.Complete(InputNamespaces)}
	for _, namespace := range s.Namespaces {
		if namespace.Object.Name == name {
			maps.Copy(known.set, namespace.Labels)
			known.complete = true
		}
	}
	known.set[corev1.LabelMetadataName] = name
	return known
}

// podsOf goes by workloads and not by pods, since in a deadlock there are none.
// Failing that, the Service's selector gives some of their labels.
func (s *State) podsOf(ref ServiceRef) []podRequest {
	service, _ := s.service(ref)
	selector, _ := labels.ConvertSelectorToLabelsMap(service.Selector) // The API server would refuse a malformed one.
	var requests []podRequest
	for _, workload := range s.Workloads {
		if len(selector) == 0 || !workload.Object.mayBeIn(ref.Namespace) {
			continue
		}
		if request := workload.podIn(ref.Namespace); labels.SelectorFromSet(selector).Matches(labels.Set(request.pod.Labels)) {
			requests = append(requests, request)
		}
	}
	if len(requests) == 0 {
		pod := &corev1.Pod{ObjectMeta: metav1.ObjectMeta{Namespace: ref.Namespace, Labels: selector}}
		requests = append(requests, podRequest{pod, false, "replicaset-controller"})
	}
	return requests
}

func (w Workload) podIn(namespace string) podRequest {
	var template corev1.PodTemplateSpec
	complete := template.Unmarshal(w.template) == nil
	pod := &corev1.Pod{ObjectMeta: template.ObjectMeta, Spec: template.Spec}
	pod.Namespace, pod.GenerateName = namespace, w.Object.Name+"-"
	switch w.Object.Kind {
	case "StatefulSet":
		return podRequest{pod, complete, "statefulset-controller"}
	case "DaemonSet":
		return podRequest{pod, complete, "daemon-set-controller"}
	}
	return podRequest{pod, complete, "replicaset-controller"}
}

func selects(selector *metav1.LabelSelector, known knownLabels, field, what string) verdict {
	parsed, err := metav1.LabelSelectorAsSelector(cmp.Or(selector, &metav1.LabelSelector{}))
	if err != nil {
		return verdict{unknown, []string{fmt.Sprintf("its %s is invalid: %v", field, err)}}
	}
	if parsed.Empty() {
		return verdict{yes, []string{fmt.Sprintf("Its %s is empty, and so matches %s", field, what)}}
	}
	result := verdict{yes, []string{fmt.Sprintf("Its %s (%s) matches %s", field, parsed, what)}}
	requirements, _ := parsed.Requirements()
	for _, requirement := range requirements {
		switch {
		case !known.complete && !known.set.Has(requirement.Key()):
			result = verdict{unknown, []string{fmt.Sprintf("its %s depends on the label %s of %s, which is not known", field, requirement.Key(), what)}}
		case !requirement.Matches(known.set):
			return verdict{answer: no}
		}
	}
	return result
}

// conditionsHold runs matchConditions through the API server's own evaluator,
// one at a time: a condition that is false decides, whatever the others need.
func (p *ruleRun) conditionsHold(match WebhookMatch, request podRequest) verdict {
	if p.compiler == nil {
		p.compiler = cel.NewConditionCompiler(environment.MustBaseEnvSet(environment.DefaultCompatibilityVersion()))
	}
	attributes := request.attributes()
	versioned := &admission.VersionedAttributes{Attributes: attributes, VersionedKind: attributes.GetKind()}
	versioned.VersionedObject.Set(request.pod)

	result := verdict{answer: yes}
	for _, condition := range match.MatchConditions {
		single := &admissionv1.ValidatingWebhook{FailurePolicy: ptr.To(admissionv1.Fail), MatchConditions: []admissionv1.MatchCondition{condition}}
		authz := &absentAuthorizer{}
		outcome := webhook.NewValidatingWebhookAccessor("", "", single).GetCompiledMatcher(p.compiler).Match(context.Background(), versioned, nil, authz)
		undecided := func(why string) verdict {
			return verdict{unknown, []string{fmt.Sprintf("its matchCondition %s %s", condition.Name, why)}}
		}
		switch {
		case authz.asked:
			result = result.and(undecided("asks the API server's authorizer"))
		case !request.complete && strings.Contains(condition.Expression, "object"):
			result = result.and(undecided("reads the pod, whose template is not known"))
		case outcome.Error != nil:
			result = result.and(undecided("could not be evaluated: " + outcome.Error.Error()))
		case !outcome.Matches:
			return verdict{answer: no}
		default:
			result = result.and(verdict{yes, []string{fmt.Sprintf("Its matchCondition %s holds for these pods", condition.Name)}})
		}
	}
	return result
}

// absentAuthorizer notes that a condition depends on RBAC, which is not in a State.
type absentAuthorizer struct{ asked bool }

func (a *absentAuthorizer) Authorize(context.Context, authorizer.Attributes) (authorizer.Decision, string, error) {
	a.asked = true
	return authorizer.DecisionNoOpinion, "", errors.New("no authorizer")
}
