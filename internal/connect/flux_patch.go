package connect

import (
	"encoding/json"
	"fmt"
	"io"
	"path"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	clientcmdv1 "k8s.io/client-go/tools/clientcmd/api/v1"
	"sigs.k8s.io/yaml"

	"breakwater.dev/breakwater/internal/printable"
)

// The kubeconfig is an annotation of the pod, which a volume turns into a file. So one patch holds
// everything, and a new CA restarts the pods.
//
// KUBECONFIG names a second file first, made from the bypass annotation, and empty without it. Git
// never has that annotation, so Flux leaves it in place when it applies its own Deployments. It
// chooses a context with no cluster, and client-go then falls back to the pod's in-cluster settings.
const (
	kubeconfigAnnotation = "breakwater.dev/kubeconfig"
	bypassAnnotation     = "breakwater.dev/bypass"
	directContext        = "direct"
	bypassKubeconfig     = "current-context: " + directContext

	kubeconfigVolume   = "breakwater-kubeconfig"
	kubeconfigDir      = "/var/run/breakwater"
	kubeconfigVariable = "KUBECONFIG"
	kubeconfigFiles    = kubeconfigDir + "/bypass:" + kubeconfigDir + "/kubeconfig"
	// handMadeKubeconfig is KUBECONFIG in the patch that users wrote themselves, before connect knew Flux.
	handMadeKubeconfig = "/etc/breakwater/kubeconfig"
)

const gitPatchHeader = `# Sends Flux's kustomize-controller and helm-controller through Breakwater. It holds no secret.
# Save it as breakwater.yaml beside gotk-components.yaml, and add to the kustomization.yaml there:
#
#   patches:
#     - path: breakwater.yaml
#       target: {kind: Deployment, labelSelector: "` + fluxSelector + `"}
#
# While Breakwater is down, Flux cannot apply a revert. To get it going again, run:
#   %s
`

// fluxKubeconfig leads to the front with the pod's own token. It has no proxy-url: with one, client-go
// shares no connection between clients, and helm-controller makes several clients for each release.
func fluxKubeconfig(server string, ca []byte) (string, error) {
	const name = "breakwater"
	text, err := yaml.Marshal(clientcmdv1.Config{
		APIVersion: "v1", Kind: "Config", CurrentContext: name,
		Clusters:  []clientcmdv1.NamedCluster{{Name: name, Cluster: clientcmdv1.Cluster{Server: server, CertificateAuthorityData: ca}}},
		AuthInfos: []clientcmdv1.NamedAuthInfo{{Name: "pod", AuthInfo: clientcmdv1.AuthInfo{TokenFile: path.Join(accountPath, "token")}}},
		Contexts:  []clientcmdv1.NamedContext{{Name: name, Context: clientcmdv1.Context{Cluster: name, AuthInfo: "pod"}}, {Name: directContext}},
	})
	return string(text), err
}

func newFluxPatch() *templatePatch {
	patch := &templatePatch{}
	patch.Metadata.Annotations = map[string]*string{}
	patch.Spec.Containers[0].Name = fluxContainer
	return patch
}

func (p *templatePatch) addKubeconfig(kubeconfig string) {
	file := func(name, annotation string) corev1.DownwardAPIVolumeFile {
		return corev1.DownwardAPIVolumeFile{Path: name, FieldRef: &corev1.ObjectFieldSelector{APIVersion: "v1", FieldPath: "metadata.annotations['" + annotation + "']"}}
	}
	files := &corev1.DownwardAPIVolumeSource{Items: []corev1.DownwardAPIVolumeFile{file("bypass", bypassAnnotation), file("kubeconfig", kubeconfigAnnotation)}}
	container := &p.Spec.Containers[0]
	p.Metadata.Annotations[kubeconfigAnnotation] = &kubeconfig
	p.Spec.Volumes = append(p.Spec.Volumes, item(corev1.Volume{Name: kubeconfigVolume, VolumeSource: corev1.VolumeSource{DownwardAPI: files}}))
	container.Mounts = append(container.Mounts, item(corev1.VolumeMount{Name: kubeconfigVolume, MountPath: kubeconfigDir, ReadOnly: true}))
	container.Env = append(container.Env, item(corev1.EnvVar{Name: kubeconfigVariable, Value: kubeconfigFiles}))
	p.details = append(p.details, "set KUBECONFIG to a kubeconfig for the front")
}

// removeKubeconfig leaves a KUBECONFIG that is another's.
func (p *templatePatch) removeKubeconfig(route fluxRoute) {
	container := &p.Spec.Containers[0]
	p.Metadata.Annotations[kubeconfigAnnotation] = nil
	p.Spec.Volumes = append(p.Spec.Volumes, deletedItem("name", kubeconfigVolume))
	container.Mounts = append(container.Mounts, deletedItem("mountPath", kubeconfigDir))
	if route.files == kubeconfigFiles || route.files == handMadeKubeconfig {
		container.Env = append(container.Env, deletedItem("name", kubeconfigVariable))
	}
	p.details = append(p.details, "remove the kubeconfig for the front")
}

func (p *templatePatch) addBypass() {
	p.Metadata.Annotations[bypassAnnotation] = new(bypassKubeconfig)
	p.details = append(p.details, "add the annotation "+bypassAnnotation+", which overrides the patch in Git")
}

func (p *templatePatch) removeBypass() {
	p.Metadata.Annotations[bypassAnnotation] = nil
	p.details = append(p.details, "remove the annotation "+bypassAnnotation)
}

func (p *templatePatch) forDeployment(name string) ([]byte, error) {
	template, err := json.Marshal(p)
	return fmt.Appendf(nil, `{"apiVersion":"apps/v1","kind":"Deployment","metadata":{"name":%q},"spec":{"template":%s}}`, name, template), err
}

// WriteFluxPatch writes the Kustomize patch that sends Flux through the front. wayOut is the command that overrides it.
func WriteFluxPatch(out io.Writer, front FluxFront, wayOut string) error {
	kubeconfig, err := fluxKubeconfig(front.Server.String(), front.CA)
	if err != nil {
		return err
	}
	patch := newFluxPatch()
	patch.addKubeconfig(kubeconfig)
	manifest, err := patch.forDeployment("any") // Kustomize goes by the patch's target.
	if err != nil {
		return err
	}
	if manifest, err = yaml.JSONToYAML(manifest); err != nil {
		return err
	}
	_, err = fmt.Fprintf(out, gitPatchHeader+"%s", printable.Line(wayOut), manifest)
	return err
}

// fluxRoute is what a controller's Deployment holds of the patch.
type fluxRoute struct {
	// files is the value of KUBECONFIG. hasVariable is also true if that comes from a ConfigMap or a Secret.
	files, kubeconfig              string
	hasVariable, mounted, bypassed bool
	// keeper is a field manager that would put the patch back, such as kustomize-controller.
	keeper string
}

func routeOf(w workload) fluxRoute {
	route := fluxRoute{
		kubeconfig: w.template.Annotations[kubeconfigAnnotation],
		bypassed:   w.template.Annotations[bypassAnnotation] != "",
		mounted:    slices.ContainsFunc(w.template.Spec.Volumes, func(volume corev1.Volume) bool { return volume.Name == kubeconfigVolume }),
	}
	if variable, found := fluxVariable(w, kubeconfigVariable); found {
		route.files, route.hasVariable = variable.Value, true
	}
	if at := slices.IndexFunc(w.ManagedFields, func(entry metav1.ManagedFieldsEntry) bool {
		return entry.Manager != fieldManager && entry.FieldsV1 != nil && strings.Contains(entry.FieldsV1.String(), `"f:`+kubeconfigAnnotation+`"`)
	}); at >= 0 {
		route.keeper = w.ManagedFields[at].Manager
	}
	return route
}

func fluxVariable(w workload, name string) (variable corev1.EnvVar, found bool) {
	for _, container := range w.template.Spec.Containers {
		if at := slices.IndexFunc(container.Env, func(v corev1.EnvVar) bool { return v.Name == name }); at >= 0 && container.Name == fluxContainer {
			return container.Env[at], true
		}
	}
	return variable, false
}
