package main

import (
	"context"
	"errors"
	"slices"
	"strings"
	"time"

	"github.com/spf13/pflag"

	"breakwater.dev/breakwater/internal/diagnose/examine"
	"breakwater.dev/breakwater/internal/diagnose/survey"
)

// surveyFlags choose the clusters that doctor and top read, and bound their load.
type surveyFlags struct {
	search             examine.Search
	timeout            time.Duration
	maxPages, parallel int
}

func (f *surveyFlags) addTo(flags *pflag.FlagSet, timeout time.Duration) {
	flags.StringVar(&f.search.Kubeconfig.Path, "kubeconfig", "", "Path to the kubeconfig. The default is kubectl's.")
	flags.StringVar(&f.search.Kubeconfig.Context, "context", "", "The kubeconfig context to use.")
	flags.StringVarP(&f.search.Namespace, "namespace", "n", "", "Argo CD's namespace. The default is wherever argocd-cm is.")
	flags.StringArrayVar(&f.search.Selection.Names, "cluster", nil, "Only this cluster of Argo CD's: its name, its address, or its Secret's name. May be repeated.")
	flags.StringVar(&f.search.Selection.Selector, "cluster-selector", "", "Only the clusters whose Secrets match this label selector.")
	flags.IntVar(&f.parallel, "parallel", examine.DefaultParallel, "How many clusters to read at a time.")
	flags.DurationVar(&f.timeout, "timeout", timeout, "How long to read each cluster. The report says what is unread by then.")
	flags.IntVar(&f.maxPages, "max-pages", examine.DefaultMaxPages, "How many pages of 500 objects to read of one kind. The report says if a list is longer.")
}

func (f *surveyFlags) validate() error {
	selection := f.search.Selection
	switch {
	case f.timeout <= 0 || f.maxPages <= 0 || f.parallel <= 0:
		return errors.New("--timeout, --max-pages and --parallel must be positive")
	case len(selection.Names) > 0 && selection.Selector != "":
		return errors.New("give either --cluster or --cluster-selector")
	case slices.ContainsFunc(selection.Names, func(name string) bool { return strings.TrimSpace(name) == "" }):
		return errors.New("--cluster is empty")
	}
	return nil
}

func (f *surveyFlags) options(progress survey.Progress) examine.Options {
	return examine.Options{Timeout: f.timeout, Options: survey.Options{MaxPages: f.maxPages, Progress: progress}}
}

func (f *surveyFlags) findArgoCD(ctx context.Context) (*examine.Fleet, error) {
	ctx, cancel := context.WithTimeout(ctx, f.timeout)
	defer cancel()
	return examine.Find(ctx, f.search)
}
