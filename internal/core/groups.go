package core

import (
	"time"

	"breakwater.dev/breakwater/internal/build"
	"breakwater.dev/breakwater/internal/source"
	"breakwater.dev/breakwater/openapi"
)

// groupSource is a source of v2 that comes from one of the API server's v3 documents.
type groupSource struct {
	check
	target   target
	document *build.Document
	// ignoredHash is that of another server's document, which the API server alternates with this one.
	ignoredHash string
	// fragment is the last good one, or nil.
	fragment *openapi.Fragment
	built    time.Time
	// cause says what kind of failure err is.
	cause source.Cause
}

// problem returns why the source has no current schema, or nil.
func (s *groupSource) problem() (source.Cause, error) {
	switch {
	case s.err != nil:
		return s.cause, s.err
	case s.document != nil && s.document.Refusal != nil:
		return source.InvalidSchema, s.document.Refusal
	case s.fragment == nil:
		return source.MissingSchema, errNoSchemaYet
	}
	return "", nil
}

// failureStreak is the back-off that a cluster's v3 documents share.
type failureStreak struct {
	check
	inARow int
}

func (f *failureStreak) note(now timestamp, err error) {
	if f.inARow++; err == nil {
		f.inARow = 0
	}
	f.finish(now, err, builtInPace)
}

func (o *observed) groupFetched(path string, started, now timestamp, result fetchedGroup, err error) {
	if known := o.groups.rows[path]; known == nil || !known.running || known.started != started {
		return // It was dropped meanwhile.
	}
	o.groups.update(path, func(s *groupSource) {
		fragment := s.fragment
		_, before := s.problem()
		pace := backendPace
		if s.target.essential() {
			pace = builtInPace
		}
		s.finish(now, err, pace)
		if s.cause, s.ignoredHash = result.cause, result.ignoredHash; err == nil {
			s.document = result.document
			if result.document.Fragment != nil && result.document.Fragment != s.fragment {
				s.fragment, s.built = result.document.Fragment, now.at
			}
		}
		if _, after := s.problem(); s.fragment != fragment || errorText(after) != errorText(before) {
			o.revision++
		}
		// A backend's failure says nothing about the API server, and must not slow the fetches of other backends.
		if err == nil || s.target.origin == source.BuiltIn {
			o.groupFailures.note(now, err)
		}
	})
}

func errorText(err error) string {
	if err == nil {
		return ""
	}
	return err.Error()
}
