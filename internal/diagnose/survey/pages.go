package survey

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"strconv"
	"strings"
	"time"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/watch"

	"breakwater.dev/breakwater/internal/diagnose"
)

const (
	// pagePatience is how long an aggregated API or a conversion webhook may take over one page.
	pagePatience = 10 * time.Second
	// watchPatience is how long an aggregated API's watch must last, as some accept one and fail it at once.
	watchPatience = time.Second
	// maxErrorBytes bounds what is read of a refusal.
	maxErrorBytes = 64 << 10

	acceptMetadata = "application/json;g=meta.k8s.io;v=v1;as=PartialObjectMetadataList,application/json"
	acceptEvents   = "application/json;g=meta.k8s.io;v=v1;as=PartialObjectMetadata,application/json"
)

var (
	errHangs        = errors.New("no answer in " + pagePatience.String())
	errTooManyPages = errors.New("not read to its end; raise --max-pages")
)

// collection is one resource in one namespace, or in all if that is empty.
type collection struct {
	resource  schema.GroupVersionResource
	namespace string
	// aggregated and converted say that the API server has to call another server, which may hang.
	aggregated, converted bool
}

func (c collection) String() string {
	name := fmt.Sprintf("%s (%s)", c.resource.GroupResource(), c.resource.Version)
	if c.namespace != "" {
		name += " in " + c.namespace
	}
	return name
}

// open starts a list or a watch. The API server decodes, decrypts and converts an object to
// give its metadata, so that finds every fault and no Secret's data field leaves it.
func (s *survey) open(ctx context.Context, c collection, query url.Values) (*http.Response, error) {
	address := s.server.JoinPath(apiPath(c.resource.GroupVersion()))
	if c.namespace != "" {
		address = address.JoinPath("namespaces", c.namespace)
	}
	address = address.JoinPath(c.resource.Resource)
	address.RawQuery = query.Encode()
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, address.String(), nil)
	if err != nil {
		return nil, err
	}
	switch {
	case c.aggregated:
		request.Header.Set("Accept", runtime.ContentTypeJSON)
	case query.Has("watch"):
		request.Header.Set("Accept", acceptEvents)
	default:
		request.Header.Set("Accept", acceptMetadata)
	}
	response, err := s.client.Do(request)
	if err != nil || response.StatusCode == http.StatusOK {
		return response, err
	}
	defer response.Body.Close()
	body, _ := io.ReadAll(io.LimitReader(response.Body, maxErrorBytes)) // The code says enough without it.
	var status metav1.Status
	if json.Unmarshal(body, &status) != nil || status.Message == "" {
		status = metav1.Status{Message: strings.TrimSpace(string(body))}
	}
	status.Code, status.Message = int32(response.StatusCode), strings.TrimSuffix(response.Status+": "+status.Message, ": ")
	return nil, &apierrors.StatusError{ErrStatus: status}
}

// patiently ends a call to another server that hangs. The API server's own work only has the survey's deadline.
func (c collection) patiently(ctx context.Context, call func(context.Context) error) error {
	if !c.aggregated && !c.converted {
		return call(ctx)
	}
	limited, cancel := context.WithTimeout(ctx, pagePatience)
	defer cancel()
	err := call(limited)
	if err != nil && limited.Err() != nil && ctx.Err() == nil {
		return errHangs
	}
	return err
}

// readPage streams a page past the parser, and keeps none of its objects.
func (s *survey) readPage(ctx context.Context, c collection, limit int, from string) (metav1.ListMeta, error) {
	query := url.Values{"limit": {strconv.Itoa(limit)}}
	if from != "" {
		query.Set("continue", from)
	}
	var page struct {
		Kind     string          `json:"kind"`
		Metadata metav1.ListMeta `json:"metadata"`
	}
	err := c.patiently(ctx, func(ctx context.Context) error {
		response, err := s.open(ctx, c, query)
		if err != nil {
			return err
		}
		defer response.Body.Close()
		if err := json.UnmarshalRead(response.Body, &page, jsontext.AllowDuplicateNames(true), jsontext.AllowInvalidUTF8(true)); err != nil {
			return fmt.Errorf("the reply is not a whole list: %w", err)
		}
		if page.Kind == "" {
			return errors.New("the reply has no kind")
		}
		return nil
	})
	return page.Metadata, err
}

// list reads all pages as Argo CD does, and returns the resourceVersion to watch from.
func (s *survey) list(ctx context.Context, c collection) (string, error) {
	from := ""
	for number := 1; number <= s.MaxPages; number++ {
		page, err := s.readPage(ctx, c, diagnose.AgentPageSize, from)
		switch {
		case err != nil && number > 1:
			return "", fmt.Errorf("page %d: %w", number, err)
		case err != nil || page.Continue == "":
			return page.ResourceVersion, err
		case page.Continue == from:
			return "", fmt.Errorf("page %d leads back to itself, so the list never ends", number)
		}
		from = page.Continue
	}
	return "", fmt.Errorf("%s read, %w", diagnose.Counted(s.MaxPages, "page"), errTooManyPages)
}

// startWatch starts a watch, and ends it as soon as it is known to work.
func (s *survey) startWatch(ctx context.Context, c collection, version string) error {
	if version == "" || version == "0" {
		return errors.New("its list has no resourceVersion to start a watch from")
	}
	return c.patiently(ctx, func(ctx context.Context) error {
		ctx, cancel := context.WithCancel(ctx)
		defer cancel()
		response, err := s.open(ctx, c, url.Values{"watch": {"true"}, "resourceVersion": {version}})
		if err != nil {
			return err
		}
		defer response.Body.Close()
		if !c.aggregated {
			return nil
		}
		patience := time.AfterFunc(watchPatience, cancel)
		var event struct {
			Type   watch.EventType `json:"type"`
			Object struct {
				Message jsontext.Value `json:"message"`
			} `json:"object"`
		}
		switch err := json.UnmarshalDecode(jsontext.NewDecoder(response.Body), &event); {
		case !patience.Stop():
			return nil
		case err != nil:
			return fmt.Errorf("the watch ends at once: %w", err)
		case event.Type == watch.Error || event.Type == "":
			return fmt.Errorf("the watch ends at once: %s", cmp.Or(string(event.Object.Message), "the reply is not an event"))
		}
		return nil
	})
}
