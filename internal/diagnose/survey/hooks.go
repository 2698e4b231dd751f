package survey

import (
	"context"
	"strings"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"breakwater.dev/breakwater/internal/diagnose"
)

const hookPageSize = 500

// readHooks looks at the kinds that hold state which a chart cannot make again.
// It asks for metadata only, so no Secret's data field leaves the API server.
func (s *survey) readHooks(ctx context.Context) error {
	each([]string{"Secret", "ConfigMap", "PersistentVolumeClaim", "ServiceAccount", "Namespace"}, func(kind string) {
		resource := strings.ToLower(kind) + "s"
		s.miss(diagnose.InputHooks, resource, s.readHooksOf(ctx, kind, resource))
	})
	return nil
}

func (s *survey) readHooksOf(ctx context.Context, kind, resource string) error {
	options := metav1.ListOptions{Limit: hookPageSize}
	for {
		page, err := s.names.Resource(corev1.SchemeGroupVersion.WithResource(resource)).List(ctx, options)
		if err != nil {
			return err
		}
		for _, item := range page.Items {
			object := diagnose.Object{Kind: kind, Namespace: item.Namespace, Name: item.Name, Owner: diagnose.OwnerOf(&item)}
			if hook, ok := diagnose.SummarizeHook(object, item.Annotations); ok {
				s.record(func(state *diagnose.State) { state.Hooks = append(state.Hooks, hook) })
			}
		}
		if options.Continue = page.Continue; options.Continue == "" {
			return nil
		}
	}
}
