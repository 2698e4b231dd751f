package hold

import (
	"context"
	"encoding/json"
	"fmt"
	"maps"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/util/retry"

	"breakwater.dev/breakwater/internal/lists"
)

// The keys of the ConfigMap.
const recordKey, kindsKey = "record", "kinds"

// maxEntries keeps the ConfigMap under its limit of 1 MiB.
const maxEntries = 1000

var errFull = fmt.Errorf("%d kinds are withheld already, which is the most", maxEntries)

// entry is one withheld kind of one cluster.
type entry struct {
	lists.Withheld
	Cluster      string   `json:"cluster,omitempty"`
	Destinations []string `json:"destinations"`
}

func decode(record *corev1.ConfigMap) (entries []entry, err error) {
	if text := record.Data[recordKey]; text != "" {
		if err := json.Unmarshal([]byte(text), &entries); err != nil {
			return nil, fmt.Errorf("the key %q of the ConfigMap %s/%s is damaged, so remove it: %w", recordKey, record.Namespace, record.Name, err)
		}
	}
	return entries, nil
}

func encode(entries []entry) (map[string]string, error) {
	if len(entries) == 0 {
		return nil, nil
	}
	var lines []string
	for _, e := range entries {
		mode := "wait"
		if e.MayDeploy {
			mode = "deploy"
		}
		for _, destination := range e.Destinations {
			// A cluster chooses its kinds' names, and must not add lines for another.
			if kind := e.Group + "/" + e.Kind; e.Blinds() && destination != "" && !strings.ContainsAny(kind+destination, "\t\n") {
				lines = append(lines, kind+"\t"+destination+"\t"+mode)
			}
		}
	}
	slices.Sort(lines)
	text, err := json.Marshal(entries)
	return map[string]string{recordKey: string(text), kindsKey: strings.Join(slices.Compact(lines), "\n")}, err
}

// editRecord returns the ConfigMap as it then is, and whether the policy has anything new to read.
func editRecord(ctx context.Context, client kubernetes.Interface, name types.NamespacedName, edit func([]entry) []entry) (record *corev1.ConfigMap, kindsChanged bool, err error) {
	configMaps := client.CoreV1().ConfigMaps(name.Namespace)
	err = retry.RetryOnConflict(retry.DefaultRetry, func() (err error) {
		if record, err = configMaps.Get(ctx, name.Name, metav1.GetOptions{}); err != nil {
			return err
		}
		entries, err := decode(record)
		if err != nil {
			return err
		}
		if entries = edit(entries); len(entries) > maxEntries {
			return errFull
		}
		data, err := encode(entries)
		if err != nil || maps.Equal(data, record.Data) {
			return err
		}
		kindsChanged, record.Data = data[kindsKey] != record.Data[kindsKey], data
		record, err = configMaps.Update(ctx, record, metav1.UpdateOptions{FieldManager: "breakwater"})
		return err
	})
	return record, kindsChanged, err
}
