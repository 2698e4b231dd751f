package argocd

import (
	"context"
	"encoding/base64"
	"fmt"
	"io"
	"maps"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"sigs.k8s.io/yaml"

	"breakwater.dev/breakwater/internal/argocd"
	"breakwater.dev/breakwater/internal/connect"
	"breakwater.dev/breakwater/internal/printable"
)

// Plan also holds what is left to the owners of Secrets.
type Plan struct {
	*connect.Plan
	// fields lists, for each text that WriteFields prints, the Secrets that need it.
	fields map[string][]string
}

// planner is what connect and disconnect both read of Argo CD, and the plan that they make from it.
type planner struct {
	*ArgoCD
	all       []argocd.ManagedCluster
	workloads []connect.Workload
	// unread is why there are no workloads, if they could not be read. Not every plan needs them.
	unread error
	held   routeHold
	// everything says that all clusters are selected.
	everything bool
	plan       *Plan
}

// begin reads the clusters and the workloads, and starts a plan for the selected clusters.
func (p *planner) begin(ctx context.Context, selection argocd.Selection, done string) (err error) {
	if p.all, err = p.argo().Clusters(ctx); err != nil {
		return err
	}
	chosen, err := p.argo().Choose(p.all, selection)
	if err != nil {
		return err
	}
	p.everything, p.plan = selection.IsAll(), &Plan{Plan: connect.NewPlan(done, chosen...)}
	p.workloads, p.unread = p.readWorkloads(ctx)
	return nil
}

// isLeftOver reports whether a cluster has been removed from Argo CD, and so is selected only if all are.
func (p *planner) isLeftOver(server string) bool {
	return p.everything && !slices.ContainsFunc(p.all, func(c argocd.ManagedCluster) bool { return c.Server == server })
}

// fields is what a Secret's source must gain. It holds no credential.
type fields struct {
	Annotations map[string]string `json:"annotations,omitempty"`
	Config      fieldsConfig      `json:"config,omitzero"`
	AppendToCA  string            `json:"appendToCAData,omitempty"`
}

type fieldsConfig struct {
	ProxyURL string `json:"proxyUrl,omitempty"`
	TLS      struct {
		ServerName string `json:"serverName,omitempty"`
		CAData     string `json:"caData,omitempty"`
	} `json:"tlsClientConfig,omitzero"`
}

// addFields notes what the source of a connected Secret needs, together with other Secrets that need the same.
func (p *Plan) addFields(changed *corev1.Secret, wholeCA bool) {
	r, _ := argocd.RecordOf(changed) // It has just been written.
	needed := fields{AppendToCA: strings.TrimPrefix(r.AddedCA, "\n")}
	if wholeCA && r.AddedCA != "" {
		needed.AppendToCA, needed.Config.TLS.CAData = "", base64.StdEncoding.EncodeToString([]byte(routeOf(changed).CAData))
	}
	if r.SetsProxyURL() {
		needed.Config.ProxyURL, needed.Config.TLS.ServerName = r.After.ProxyURL, r.After.ServerName
		// Breakwater learns from the record how to reach the cluster.
		if r.Before.ProxyURL != "" || r.Before.ServerName != "" {
			needed.Annotations = map[string]string{argocd.RecordAnnotation: changed.Annotations[argocd.RecordAnnotation]}
		}
	}
	text, _ := yaml.Marshal(needed) // It holds only strings.
	if p.fields == nil {
		p.fields = map[string][]string{}
	}
	p.fields[string(text)] = append(p.fields[string(text)], printable.Line(changed.Name))
}

// WriteFields writes what to add to the sources of the Secrets that the plan leaves to their owners.
func (p *Plan) WriteFields(out io.Writer) {
	for _, text := range slices.Sorted(maps.Keys(p.fields)) {
		fmt.Fprintf(out, "---\n# Add this to the source of the Secrets %s.\n", strings.Join(p.fields[text], ", "))
		if strings.Contains(text, "appendToCAData:") {
			fmt.Fprintln(out, "# config.tlsClientConfig.caData becomes the base64 of its present certificates, followed by appendToCAData. -o ca-data prints that.")
		}
		fmt.Fprint(out, text)
	}
}
