package diagnose

import (
	"strings"
	"time"

	admissionv1 "k8s.io/api/admissionregistration/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/util/sets"
)

// State is all that the rules know. It holds summaries, never schemas or the
// data of a Secret.
type State struct {
	Now      time.Time
	Coverage Coverage
	// KubectlFlags go into every remedy, so that a pasted command reaches the
	// cluster that was examined and not the current context.
	KubectlFlags []string
	// Cluster is set for one of a fleet's clusters.
	Cluster Cluster
	// OnlyPlanned limits the report to what involves an object from a manifest.
	OnlyPlanned bool
	// SeesWebhookCalls is true if failed calls would show in Observed.
	SeesWebhookCalls bool

	CRDs        []CRD
	APIServices []APIService
	// LocalAPIServices have no Service, and the API server does not manage them.
	LocalAPIServices []APIService
	Webhooks         []Webhook
	Services         []Service
	Namespaces       []Namespace
	Workloads        []Workload
	Hooks            []Hook

	OpenAPI       OpenAPI
	SchemaDefects []SchemaDefect
	StaleAPIs     []StaleAPI
	// ServedAPIs are the group/versions that have resources.
	ServedAPIs sets.Set[schema.GroupVersion]
	Lists      Lists
	Drifts     []Drift
	Observed   Observed

	// Listed holds each kind that Argo CD would list. NamespaceLabels is by the namespace's name.
	Listed          []ListedKind
	NamespaceLabels map[string]map[string]string
	// Applications are those that deploy to the cluster, if Argo CD was found.
	Applications []Application

	Plan             Plan
	RemovedVersions  []RemovedVersion
	UnusableClusters []UnusableCluster
}

// CRD is a CustomResourceDefinition without its schemas.
type CRD struct {
	Object              Object
	Group, Kind, Plural string
	Versions            []CRDVersion
	StoredVersions      []string
	// Established is when the API server began to serve it; zero if it has not.
	Established time.Time
	// Conversion is nil unless a webhook converts between versions.
	Conversion *Target
	// Deletion is nil unless the CRD is being deleted.
	Deletion *Deletion
}

// Deletion is what a CRD's deletion waits for.
type Deletion struct {
	Since      time.Time
	Finalizers []string
	// Progress is the message of the CRD's Terminating condition.
	Progress string
	// Remaining holds some of its objects that have finalizers, if they could be read.
	Remaining []RemainingObject
}

// RemainingObject is an object that holds up the deletion of its CRD.
type RemainingObject struct {
	Object     Object
	Finalizers []string
}

// CRDVersion is one entry of a CRD's spec.versions.
type CRDVersion struct {
	Name            string
	Served, Storage bool
	// SchemaBytes is the size of the schema in protobuf.
	SchemaBytes int
}

// APIService is the registration of a group/version.
type APIService struct {
	Object       Object
	GroupVersion schema.GroupVersion
	Service      ServiceRef
	// Unavailable is the reason and message of an Available condition that is
	// not True, and Since is when that began.
	Unavailable string
	Since       time.Time
	// Resources holds plural names that its server serves: at least all that a CRD
	// has too. It is nil if they are not known.
	Resources sets.Set[string]
	// DiscoveryTook is how long its server takes to answer for /apis/G/V, or zero.
	DiscoveryTook time.Duration
}

// Target is where the API server calls a webhook.
type Target struct {
	// Service is nil for a webhook that is given by URL.
	Service  *ServiceRef
	CABundle []byte
	// Injected is true if a controller or a Job is known to fill CABundle.
	Injected bool
	// Rewritten is true if a manifest has a full CABundle, and a controller or a Job among the manifests may replace it.
	Rewritten bool
	// Changed is when the object that holds the target was last written, or zero.
	Changed time.Time
}

// ServiceRef names one port of a Service.
type ServiceRef struct {
	Namespace, Name string
	Port            int32
}

// Webhook is one admission webhook of a configuration.
type Webhook struct {
	Configuration Object
	Name          string
	Target        Target
	FailsClosed   bool
	Match         WebhookMatch
}

// WebhookMatch decides which requests go to a webhook. Only the selecting
// fields are set; they are the same for both kinds of webhook.
type WebhookMatch = admissionv1.ValidatingWebhook

// Service is a Service and whether it has a ready endpoint.
type Service struct {
	Object       Object
	ExternalName string
	// Selector is written as "app=web,tier=front", which takes a tenth of a map's memory.
	Selector string
	Ports    []int32
	Ready    bool
}

// Namespace is a namespace with all its labels.
type Namespace struct {
	Object Object
	Labels map[string]string
}

// Workload is a controller that creates pods.
type Workload struct {
	Object Object
	// template is in protobuf, which is several times smaller than the struct. Few are ever decoded.
	template []byte
}

// Hook is an object that carries a Helm or Argo CD hook annotation.
type Hook struct {
	Object Object
	// Annotations holds only those that steer hooks and deletion.
	Annotations map[string]string
}

// OpenAPI is the outcome of asking the API server for /openapi/v2.
type OpenAPI struct {
	// Failure is the API server's refusal, if it answered with a server error.
	Failure string
	// Definitions is nil unless a document was read.
	Definitions sets.Set[string]
	// Date is the API server's own time of the reply.
	Date time.Time
}

// SchemaDefect is a schema that clients cannot use.
type SchemaDefect struct {
	// GroupVersion is empty if no single API could be blamed.
	GroupVersion schema.GroupVersion
	Problems     []string
	// Ambiguous is true if the only defect is a kind with several definitions.
	Ambiguous bool
	// WorkedAround is true if Breakwater serves a usable copy.
	WorkedAround bool
	// Missing is true if the schema did not arrive, so that no defect was seen in it.
	Missing bool
	// OnlyV3 is true if it was seen in the API's v3 document, and /openapi/v2 shows no fault of this API.
	OnlyV3 bool
}

// StaleAPI is a group/version whose discovery the API server cannot fetch.
type StaleAPI struct {
	GroupVersion schema.GroupVersion
	// Remembered is true if Breakwater still advertises its last known kinds.
	Remembered bool
}

// Drift is an object that differs between two renders of one chart.
type Drift struct {
	Object Object
	// Fields are JSON pointers. Values are never kept: any of them may be a password.
	Fields []string
	// OnlyOnce is true if the other render has no object of this name.
	OnlyOnce bool
	// Hook is true for a hook, which Argo CD does not compare.
	Hook bool
}

// Served returns the names of the versions that the CRD serves.
func (c CRD) Served() []string {
	var names []string
	for _, version := range c.Versions {
		if version.Served {
			names = append(names, version.Name)
		}
	}
	return names
}

func (s *State) apiService(gv schema.GroupVersion) (APIService, bool) {
	return find(s.APIServices, func(a APIService) bool { return a.GroupVersion == gv })
}

func (s *State) service(ref ServiceRef) (Service, bool) {
	return find(s.Services, func(service Service) bool {
		return service.Object.Name == ref.Name && service.Object.mayBeIn(ref.Namespace)
	})
}

// mayBeIn allows for manifests that leave the namespace to the installer.
func (o Object) mayBeIn(namespace string) bool {
	return o.Namespace == namespace || o.Namespace == "" && o.planned()
}

func (r ServiceRef) object() Object {
	return Object{Kind: "Service", Namespace: r.Namespace, Name: r.Name}
}

// apiName is a group/version in the form of an APIService's name.
func apiName(gv schema.GroupVersion) string {
	return strings.TrimSuffix(gv.Version+"."+gv.Group, ".")
}

// APIPath is where the API server serves a group/version.
func APIPath(gv schema.GroupVersion) string {
	if gv.Group == "" {
		return "/api/" + gv.Version
	}
	return "/apis/" + gv.String()
}
