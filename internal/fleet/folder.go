package fleet

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/client-go/tools/clientcmd"
	clientcmdapi "k8s.io/client-go/tools/clientcmd/api"
	"k8s.io/klog/v2"

	"breakwater.dev/breakwater/internal/argocd"
	"breakwater.dev/breakwater/internal/diagnose"
)

const (
	// Polling sees every way of replacing a file, a kubelet's symlink swap included.
	folderInterval = time.Second
	// maxKubeconfigBytes holds a context for each of maxClusters.
	maxKubeconfigBytes = 32 << 20
)

// followFolder makes the fleet follow the kubeconfigs in dir, until ctx ends.
// While the folder cannot be read, it keeps the clusters that it knows.
func (f *Fleet) followFolder(ctx context.Context, dir string) {
	var known map[string]*kubeconfigFile
	var failing bool
	wait.Until(func() {
		files, err := readFolder(dir, known, f.identity())
		if err != nil && !failing {
			klog.FromContext(ctx).Error(err, "Cannot read --clusters-dir")
		}
		if failing = err != nil; failing || known != nil && maps.Equal(files, known) {
			return
		}
		known = files
		var specs []spec
		for _, file := range files {
			specs = append(specs, file.specs...)
		}
		f.set(specs)
	}, folderInterval, ctx.Done())
}

// kubeconfigFile is what one file said when it was last read.
type kubeconfigFile struct {
	specs []spec
	// read has the file itself and each file that it names.
	read map[string]fileVersion
}

// fileVersion is zero for a file that is missing.
type fileVersion struct{ size, modified int64 }

func versionOf(path string) fileVersion {
	info, err := os.Stat(path)
	if err != nil {
		return fileVersion{}
	}
	return fileVersion{info.Size(), info.ModTime().UnixNano()}
}

func (k *kubeconfigFile) isCurrent() bool {
	for path, version := range k.read {
		if versionOf(path) != version {
			return false
		}
	}
	return true
}

// readFolder returns the entries of known for the files that have not changed.
func readFolder(dir string, known map[string]*kubeconfigFile, self identity) (map[string]*kubeconfigFile, error) {
	entries, err := os.ReadDir(dir)
	if err != nil {
		return nil, err
	}
	files := map[string]*kubeconfigFile{}
	for _, entry := range entries {
		path := filepath.Join(dir, entry.Name())
		// Editors and the kubelet keep their own files beside these.
		if info, err := os.Stat(path); err != nil || !info.Mode().IsRegular() || strings.HasPrefix(entry.Name(), ".") || strings.HasSuffix(path, "~") {
			continue
		}
		if files[path] = known[path]; files[path] == nil || !files[path].isCurrent() {
			files[path] = readKubeconfig(path, self)
		}
	}
	// A certificate or a token that a kubeconfig names is no kubeconfig itself.
	for path, file := range maps.Clone(files) {
		for named := range file.read {
			if named != path {
				delete(files, named)
			}
		}
	}
	return files, nil
}

// readKubeconfig gives a cluster for each context. A file's only cluster is named after the file.
func readKubeconfig(path string, self identity) *kubeconfigFile {
	file := &kubeconfigFile{read: map[string]fileVersion{path: versionOf(path)}}
	base := filepath.Base(path)
	template := spec{name: base, source: diagnose.Object{Kind: kindFile, Name: path}, routed: true, reachesUs: true}
	if extension := filepath.Ext(base); slices.Contains([]string{".yaml", ".yml", ".json", ".conf", ".config", ".kubeconfig"}, extension) {
		template.name = strings.TrimSuffix(base, extension)
	}
	config, err := loadKubeconfig(path, file.read[path].size)
	if err != nil {
		template.problem = err.Error()
		file.specs = []spec{template}
		return file
	}
	for _, named := range clientcmd.GetConfigFileReferences(config) {
		if *named != "" {
			file.read[*named] = versionOf(*named)
		}
	}
	for _, context := range slices.Sorted(maps.Keys(config.Contexts)) {
		s := template
		s.context = context
		if len(config.Contexts) > 1 {
			s.name = context
		}
		if err := s.setContext(config, context, self); err != nil {
			s.problem, s.credentials = err.Error(), credentials{}
		}
		file.specs = append(file.specs, s)
	}
	return file
}

func loadKubeconfig(path string, size int64) (*clientcmdapi.Config, error) {
	if size > maxKubeconfigBytes {
		return nil, fmt.Errorf("it is larger than %d MiB", maxKubeconfigBytes>>20)
	}
	config, err := clientcmd.LoadFromFile(path)
	if _, unreadable := errors.AsType[*fs.PathError](err); unreadable {
		return nil, err
	}
	switch {
	case err != nil:
		// The decoder's message can quote the file.
		return nil, errors.New(`it is not a kubeconfig: "kubectl config view --kubeconfig FILE" says why`)
	case len(config.Contexts) == 0:
		return nil, errors.New("it has no context")
	}
	return config, clientcmd.ResolveLocalPaths(config)
}

func (s *spec) setContext(file *clientcmdapi.Config, context string, self identity) error {
	named := file.Clusters[file.Contexts[context].Cluster]
	if named == nil {
		return fmt.Errorf("the context %q names a cluster that is not in the file", context)
	}
	if err := s.setServer(named.Server); err != nil {
		return err
	}
	if named.ProxyURL != "" {
		if _, err := argocd.ParseProxy(named.ProxyURL); err != nil {
			return err
		}
	}
	config, err := clientcmd.NewNonInteractiveClientConfig(*file, context, &clientcmd.ConfigOverrides{}, nil).ClientConfig()
	if err != nil {
		return err
	}
	return s.setClient(config, self)
}
