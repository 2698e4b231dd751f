package hold

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	admissionv1 "k8s.io/api/admissionregistration/v1"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/client-go/kubernetes"
	"sigs.k8s.io/yaml"

	"breakwater.dev/breakwater/manifests"
)

const (
	// DefaultName is that of the hold's objects in the chart and the plain YAML.
	DefaultName = "breakwater-hold"
	// ConnectName is theirs if "connect" made them. It differs so that a chart can be installed afterwards.
	ConnectName = "breakwater-connect-hold"

	label = "breakwater.dev/hold"
)

// ErrUnsupported says that the cluster cannot have a hold.
var ErrUnsupported = errors.New("Argo CD's cluster has no ValidatingAdmissionPolicy, which came with Kubernetes 1.30") //nolint:staticcheck // It starts with a name.

// Manifests returns what [Install] creates, as YAML.
func Manifests(namespace string) string {
	return strings.NewReplacer("HOLD_NAMESPACE", namespace, "HOLD_NAME", ConnectName).Replace(manifests.Hold)
}

// Find returns the ConfigMap of each hold in the cluster, or [ErrUnsupported].
func Find(ctx context.Context, client kubernetes.Interface) (records []types.NamespacedName, err error) {
	bindings, err := client.AdmissionregistrationV1().ValidatingAdmissionPolicyBindings().List(ctx, metav1.ListOptions{LabelSelector: label})
	if apierrors.IsNotFound(err) {
		return nil, ErrUnsupported
	} else if err != nil {
		return nil, fmt.Errorf("looking for the policy that holds Applications: %w", err)
	}
	for _, binding := range bindings.Items {
		if record, ok := recordOf(&binding); ok {
			records = append(records, record)
		}
	}
	return records, nil
}

func recordOf(binding *admissionv1.ValidatingAdmissionPolicyBinding) (types.NamespacedName, bool) {
	ref := binding.Spec.ParamRef
	if ref == nil || !slices.Contains(binding.Spec.ValidationActions, admissionv1.Deny) {
		return types.NamespacedName{}, false
	}
	return types.NamespacedName{Namespace: ref.Namespace, Name: ref.Name}, true
}

// Install creates a hold whose ConfigMap is in namespace. It is for a cluster in which [Find] has found none.
func Install(ctx context.Context, client kubernetes.Interface, namespace string, options metav1.CreateOptions) error {
	var (
		record  corev1.ConfigMap
		policy  admissionv1.ValidatingAdmissionPolicy
		binding admissionv1.ValidatingAdmissionPolicyBinding
	)
	documents := strings.Split(Manifests(namespace), "\n---\n")
	if err := errors.Join(yaml.Unmarshal([]byte(documents[0]), &record), yaml.Unmarshal([]byte(documents[1]), &policy), yaml.Unmarshal([]byte(documents[2]), &binding)); err != nil {
		return err
	}
	admission := client.AdmissionregistrationV1()
	_, err := client.CoreV1().ConfigMaps(namespace).Create(ctx, &record, options)
	if err == nil || apierrors.IsAlreadyExists(err) {
		_, err = admission.ValidatingAdmissionPolicies().Create(ctx, &policy, options)
	}
	if err == nil || apierrors.IsAlreadyExists(err) {
		_, err = admission.ValidatingAdmissionPolicyBindings().Create(ctx, &binding, options)
	}
	if err != nil && !apierrors.IsAlreadyExists(err) {
		return fmt.Errorf("installing the policy that holds Applications: %w", err)
	}
	return nil
}

// Release lets go of the Applications whose destination is one of these servers or names.
// It is for clusters that Argo CD reaches directly again, and needs no running Breakwater. An Application whose
// conditions say that it waits is let go at its next refresh.
func Release(ctx context.Context, client kubernetes.Interface, destinations ...string) error {
	records, err := Find(ctx, client)
	if errors.Is(err, ErrUnsupported) {
		return nil
	}
	for _, record := range records {
		_, _, editErr := editRecord(ctx, client, record, func(entries []entry) []entry {
			return slices.DeleteFunc(entries, isForAny(destinations))
		})
		if !apierrors.IsNotFound(editErr) {
			err = errors.Join(err, editErr)
		}
	}
	return err
}

// Holds reports whether [Release] may have anything to do for these destinations.
func Holds(ctx context.Context, client kubernetes.Interface, records []types.NamespacedName, destinations ...string) bool {
	return slices.ContainsFunc(records, func(name types.NamespacedName) bool {
		record, err := client.CoreV1().ConfigMaps(name.Namespace).Get(ctx, name.Name, metav1.GetOptions{})
		if err != nil {
			return !apierrors.IsNotFound(err)
		}
		entries, err := decode(record)
		return err != nil || slices.ContainsFunc(entries, isForAny(destinations))
	})
}

func isForAny(destinations []string) func(entry) bool {
	return func(e entry) bool { return sets.New(e.Destinations...).HasAny(destinations...) }
}
