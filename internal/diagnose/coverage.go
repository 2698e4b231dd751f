package diagnose

import "slices"

// Input is one part of a State that can be read, or fail to be, on its own.
type Input string

const (
	InputCRDs        Input = "CustomResourceDefinitions"
	InputAPIServices Input = "APIServices"
	InputWebhooks    Input = "webhook configurations"
	InputServices    Input = "Services and their endpoints"
	InputNamespaces  Input = "namespaces"
	InputDiscovery   Input = "discovery"
	InputDefinitions Input = "definitions in /openapi/v2"
	InputSchemas     Input = "OpenAPI schemas"
	InputLists       Input = "lists of every kind"
	InputCRDLists    Input = "lists of converted resources"
	InputWeights     Input = "sizes of every kind"
	InputHooks       Input = "Helm hooks"
	InputWrites      Input = "writes"
	InputRenders     Input = "two renders"
	InputManifests   Input = "manifests"
	InputClusters    Input = "the fleet's clusters"
)

// occasional reports whether only some commands read the input. The others leave its rules out of their reports.
func (i Input) occasional() bool {
	return i == InputManifests || i == InputWeights || i == InputClusters
}

// Coverage records how much of each input was read. The zero value says that
// nothing was.
type Coverage struct {
	read    map[Input]bool
	skipped map[Input]string
	gaps    map[Input][]string
	// outdated is why nothing that was read can be relied on.
	outdated string
}

// Read records that the inputs were read, apart from any gaps given to Miss.
func (c *Coverage) Read(inputs ...Input) {
	if c.read == nil {
		c.read = map[Input]bool{}
	}
	for _, input := range inputs {
		c.read[input] = true
	}
}

// Miss records that all or part of an input could not be read.
func (c *Coverage) Miss(input Input, reason string) {
	if c.gaps == nil {
		c.gaps = map[Input][]string{}
	}
	c.gaps[input] = append(c.gaps[input], reason)
}

// MissAll records that whatever was read may no longer be true.
func (c *Coverage) MissAll(reason string) { c.outdated = reason }

// Skip records that the inputs have no meaning in this kind of run.
func (c *Coverage) Skip(reason string, inputs ...Input) {
	if c.skipped == nil {
		c.skipped = map[Input]string{}
	}
	for _, input := range inputs {
		c.skipped[input] = reason
	}
}

// Complete reports whether all of an input was read. Only then does the
// absence of an object mean anything.
func (c *Coverage) Complete(input Input) bool {
	return c.read[input] && len(c.gaps[input]) == 0
}

// missing says what is lacking from an input that this run should have read.
func (c *Coverage) missing(input Input) []string {
	if _, skipped := c.skipped[input]; skipped || c.Complete(input) {
		return nil
	}
	if len(c.gaps[input]) == 0 {
		return []string{string(input) + ": not read"}
	}
	var reasons []string
	for _, gap := range c.gaps[input] {
		reasons = append(reasons, string(input)+": "+gap)
	}
	slices.Sort(reasons)
	return reasons
}
