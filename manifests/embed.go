// Package manifests holds the Helm chart and the plain YAML that is made from it.
package manifests

import _ "embed"

// Hold is the admission policy that makes Applications wait. HOLD_NAME and HOLD_NAMESPACE are to be replaced.
//
//go:embed chart/files/hold.yaml
var Hold string
