package flux

import (
	"cmp"
	"fmt"
	"io"
	"path"
	"slices"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	clientcmdv1 "k8s.io/client-go/tools/clientcmd/api/v1"
	"sigs.k8s.io/yaml"

	"breakwater.dev/breakwater/internal/connect"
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

// fluxKubeconfig leads to Breakwater with the pod's own token. It has no proxy-url: with one, client-go
// shares no connection between clients, and helm-controller makes several clients for each release.
func fluxKubeconfig(front connect.Front) string {
	const name = "breakwater"
	text, _ := yaml.Marshal(clientcmdv1.Config{ // This type always encodes.
		APIVersion: "v1", Kind: "Config", CurrentContext: name,
		Clusters:  []clientcmdv1.NamedCluster{{Name: name, Cluster: clientcmdv1.Cluster{Server: Server(front).String(), CertificateAuthorityData: front.CA}}},
		AuthInfos: []clientcmdv1.NamedAuthInfo{{Name: "pod", AuthInfo: clientcmdv1.AuthInfo{TokenFile: path.Join(connect.AccountPath, "token")}}},
		Contexts:  []clientcmdv1.NamedContext{{Name: name, Context: clientcmdv1.Context{Cluster: name, AuthInfo: "pod"}}, {Name: directContext}},
	})
	return string(text)
}

type patch struct{ *connect.Patch }

func (p patch) addKubeconfig(kubeconfig string) {
	file := func(name, annotation string) corev1.DownwardAPIVolumeFile {
		return corev1.DownwardAPIVolumeFile{Path: name, FieldRef: &corev1.ObjectFieldSelector{APIVersion: "v1", FieldPath: "metadata.annotations['" + annotation + "']"}}
	}
	files := &corev1.DownwardAPIVolumeSource{Items: []corev1.DownwardAPIVolumeFile{file("bypass", bypassAnnotation), file("kubeconfig", kubeconfigAnnotation)}}
	p.Metadata.Annotations[kubeconfigAnnotation] = &kubeconfig
	p.Mount(kubeconfigVolume, kubeconfigDir, corev1.VolumeSource{DownwardAPI: files})
	p.SetEnv(kubeconfigVariable, kubeconfigFiles)
	p.Details = append(p.Details, "set KUBECONFIG to a kubeconfig for Breakwater")
}

// removeKubeconfig leaves a KUBECONFIG that is another's.
func (p patch) removeKubeconfig(route fluxRoute) {
	p.Metadata.Annotations[kubeconfigAnnotation] = nil
	p.Unmount(kubeconfigVolume, kubeconfigDir)
	if route.files == kubeconfigFiles || route.files == handMadeKubeconfig {
		p.SetEnv(kubeconfigVariable, "")
	}
	p.Details = append(p.Details, "remove the kubeconfig for Breakwater")
}

func (p patch) addBypass() {
	p.Metadata.Annotations[bypassAnnotation] = new(bypassKubeconfig)
	p.Details = append(p.Details, "add the annotation "+bypassAnnotation+", which overrides the patch in Git")
}

func (p patch) removeBypass() {
	p.Metadata.Annotations[bypassAnnotation] = nil
	p.Details = append(p.Details, "remove the annotation "+bypassAnnotation)
}

// WritePatch writes the Kustomize patch that sends Flux through Breakwater. wayOut is the command that overrides it.
func WritePatch(out io.Writer, front connect.Front, wayOut string) error {
	change := patch{connect.NewPatch(fluxContainer)}
	change.addKubeconfig(fluxKubeconfig(front))
	// Kustomize goes by the patch's target, and not by its name.
	manifest, err := yaml.JSONToYAML(change.For(connect.Workload{Kind: connect.Deployment, ObjectMeta: metav1.ObjectMeta{Name: "any"}}))
	if err != nil {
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

func routeOf(w connect.Workload) fluxRoute {
	route := fluxRoute{
		kubeconfig: w.Spec.Template.Annotations[kubeconfigAnnotation],
		bypassed:   w.Spec.Template.Annotations[bypassAnnotation] != "",
		mounted:    slices.ContainsFunc(w.Spec.Template.Spec.Volumes, func(volume corev1.Volume) bool { return volume.Name == kubeconfigVolume }),
	}
	variable := connect.Variable(envOf(w), kubeconfigVariable)
	route.files, route.hasVariable = variable.Value, variable.Name != ""
	route.keeper = cmp.Or(slices.DeleteFunc(connect.Writers(&w, kubeconfigAnnotation), func(manager string) bool { return manager == connect.FieldManager })...)
	return route
}

func envOf(w connect.Workload) []corev1.EnvVar {
	for _, container := range w.Spec.Template.Spec.Containers {
		if container.Name == fluxContainer {
			return container.Env
		}
	}
	return nil
}
