package upstream

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/spf13/pflag"
)

// The values of --unavailable-apis and --withheld-applications.
const (
	rememberUnavailable, staleUnavailable = "remember", "stale"
	waitForKind, deployAnyway             = "wait", "deploy"
)

// Options are the settings that "serve" and "exec" share, and that hold for all their clusters.
type Options struct {
	CacheDir string

	WithholdUnlistable bool
	LeanSchemaFor      []string
	AccessGrace        time.Duration

	unavailableAPIs, withheldApplications choice[string]
	guardOptions                          guardOptions
}

// AddDocumentFlags adds the flags about discovery and OpenAPI, and sets their defaults.
func (o *Options) AddDocumentFlags(flags *pflag.FlagSet) {
	o.unavailableAPIs = oneOf(rememberUnavailable, rememberUnavailable, staleUnavailable)
	flags.Var(&o.unavailableAPIs, "unavailable-apis",
		`What discovery says of a dead aggregated API: "remember" gives its last known kinds without list and watch, and "stale" passes on the API server's answer.`)
	flags.BoolVar(&o.WithholdUnlistable, "withhold-unlistable", true,
		"Keep a kind whose list has failed Argo CD's load out of its next one: prefer the CRD's stored version, or else do not advertise list and watch.")
	o.withheldApplications = oneOf(waitForKind, waitForKind, deployAnyway)
	flags.Var(&o.withheldApplications, "withheld-applications",
		`What an Application with objects of a withheld kind does. Under "deploy" it syncs, but neither prunes those objects nor sees them drift. Its deletion waits either way.`)
	flags.StringSliceVar(&o.LeanSchemaFor, "lean-schema-for", []string{"argocd"},
		"Programs that get the lean OpenAPI v2 document, which is cheaper to load and has no descriptions. Each name matches the start of a user agent. An empty list turns this off.")
	flags.DurationVar(&o.AccessGrace, "access-grace", 15*time.Minute,
		"While the API server does not answer, how long callers that it allowed before still get the last good documents. 0 turns this off.")
}

// AddGuardFlags adds the guards' flags, and sets their defaults.
func (o *Options) AddGuardFlags(flags *pflag.FlagSet) { o.guardOptions.addFlags(flags) }

// Complete checks the values, and fills in the default that depends on the machine.
func (o *Options) Complete() error {
	var problems []error
	if o.AccessGrace < 0 {
		problems = append(problems, errors.New("--access-grace must not be negative"))
	}
	if o.guardOptions.dampLoops && !o.guardOptions.detectLoops {
		problems = append(problems, errors.New("--damp-hot-loops needs --detect-hot-loops"))
	}
	if o.CacheDir == "" {
		base, err := os.UserCacheDir()
		if err != nil {
			problems = append(problems, fmt.Errorf("there is no default cache folder (%w): set --cache-dir", err))
		}
		o.CacheDir = filepath.Join(base, "breakwater")
	}
	return errors.Join(problems...)
}

// choice is a flag that takes one of a few words.
type choice[T ~string] struct {
	value   T
	allowed []string
}

func oneOf[T ~string](byDefault T, words ...T) choice[T] {
	c := choice[T]{value: byDefault}
	for _, word := range words {
		c.allowed = append(c.allowed, string(word))
	}
	return c
}

func (c *choice[T]) String() string { return string(c.value) }
func (c *choice[T]) Type() string   { return strings.Join(c.allowed, "|") }

func (c *choice[T]) Set(value string) error {
	if !slices.Contains(c.allowed, value) {
		return fmt.Errorf("use one of: %s", strings.Join(c.allowed, ", "))
	}
	c.value = T(value)
	return nil
}
