// Package report writes the outcome of doctor, for people and for programs.
package report

import (
	"encoding/json"
	"fmt"
	"io"

	"sigs.k8s.io/yaml"

	"breakwater.dev/breakwater/internal/diagnose"
	"breakwater.dev/breakwater/internal/printable"
)

// Format is a value of --output.
type Format string

// The formats.
const (
	Text Format = "text"
	JSON Format = "json"
	YAML Format = "yaml"
)

// Set, String and Type make a Format a flag.
func (f *Format) Set(value string) error {
	switch format := Format(value); format {
	case Text, JSON, YAML:
		*f = format
		return nil
	}
	return fmt.Errorf("must be %s, %s or %s", Text, JSON, YAML)
}

func (f *Format) String() string { return string(*f) }
func (f *Format) Type() string   { return "format" }

// Document is a report with what it is about. Its JSON form is versioned.
type Document struct {
	APIVersion string `json:"apiVersion"`
	Kind       string `json:"kind"`
	// Subject says what was examined.
	Subject string `json:"subject"`
	// Notes say what was left out, and why.
	Notes []string `json:"notes,omitempty"`
	diagnose.Report
	// IgnoreDifferences covers all findings of doctor drift in one piece of YAML.
	IgnoreDifferences string `json:"ignoreDifferences,omitempty"`
	// Clusters holds each cluster's own report, if a fleet was examined.
	Clusters []Cluster `json:"clusters,omitempty"`
}

// New returns the document for a report.
func New(subject string, report diagnose.Report) Document {
	return Document{APIVersion: "breakwater.dev/v1alpha1", Kind: "DoctorReport", Subject: printable.Line(subject), Report: report}
}

// Write writes the document. Text is coloured and wrapped if out is a terminal.
func (d Document) Write(out io.Writer, format Format) error {
	return format.Write(out, d, func() string { return d.text(styleFor(out)) })
}

// Write encodes a document, or else writes its text.
func (f Format) Write(out io.Writer, d any, text func() string) error {
	switch f {
	case JSON:
		encoder := json.NewEncoder(out)
		encoder.SetIndent("", "  ")
		encoder.SetEscapeHTML(false)
		return encoder.Encode(d)
	case YAML:
		encoded, err := yaml.Marshal(d)
		if err != nil {
			return err
		}
		_, err = out.Write(encoded)
		return err
	}
	_, err := io.WriteString(out, text())
	return err
}
