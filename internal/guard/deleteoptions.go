package guard

import (
	"bytes"
	"compress/gzip"
	"errors"
	"net/http"

	metainternalscheme "k8s.io/apimachinery/pkg/apis/meta/internalversion/scheme"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	cbor "k8s.io/apimachinery/pkg/runtime/serializer/cbor/direct"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/json"
	"k8s.io/utils/ptr"
	"sigs.k8s.io/yaml"

	"breakwater.dev/breakwater/internal/replay"
)

// maxOptionsBytes bounds the body of a delete. Real ones are under 1 KiB.
const maxOptionsBytes = 64 << 10

// deleteOptions are the options of a delete, and the form that they came in.
type deleteOptions struct {
	metav1.DeleteOptions
	body    payload
	gzipped bool
}

// parseDeleteOptions reads options as the API server does: from the body if
// there is one, and then the query is ignored, its dryRun included.
func parseDeleteOptions(req *http.Request, body []byte) (deleteOptions, error) {
	var options deleteOptions
	var err error
	if len(body) == 0 {
		if err := metainternalscheme.ParameterCodec.DecodeParameters(req.URL.Query(), metav1.SchemeGroupVersion, &options.DeleteOptions); err != nil {
			return deleteOptions{}, err
		}
		options.body.mediaType = runtime.ContentTypeJSON
		options.body.data, err = json.Marshal(&options.DeleteOptions)
		return options, err
	}
	if options.body, err = unpack(req.Header, body, maxOptionsBytes); err != nil {
		return deleteOptions{}, err
	}
	options.gzipped = isGzipped(req.Header)
	return options, options.body.decode(&options.DeleteOptions)
}

// sentOptions returns the options of a delete that has been forwarded.
func sentOptions(req *http.Request, recording *replay.Recording) (deleteOptions, error) {
	body, whole := recording.Body()
	if !whole || len(body) > maxOptionsBytes {
		return deleteOptions{}, errors.New("its body was not kept")
	}
	return parseDeleteOptions(req, body)
}

// pin returns a copy of a delete that applies only to one version of one object.
// The caller's own preconditions stand, and so do options newer than this program.
func (o deleteOptions) pin(req *http.Request, uid types.UID, resourceVersion string) (*http.Request, error) {
	pins := ptr.Deref(o.Preconditions, metav1.Preconditions{})
	if pins.UID == nil && uid != "" {
		pins.UID = &uid
	}
	if pins.ResourceVersion == nil && resourceVersion != "" {
		pins.ResourceVersion = &resourceVersion
	}
	body, err := withPreconditions(o.body, pins)
	if err == nil && o.gzipped {
		var packed bytes.Buffer
		writer := gzip.NewWriter(&packed)
		_, err = writer.Write(body)
		err = errors.Join(err, writer.Close())
		body = packed.Bytes()
	}
	if err != nil {
		return nil, err
	}
	pinned := withBody(req, body)
	pinned.Header.Set("Content-Type", o.body.mediaType)
	if !o.gzipped {
		pinned.Header.Del("Content-Encoding")
	}
	return pinned, nil
}

func withPreconditions(options payload, pins metav1.Preconditions) ([]byte, error) {
	if options.mediaType == runtime.ContentTypeProtobuf {
		var envelope runtime.Unknown
		if err := options.decode(&envelope); err != nil {
			return nil, err
		}
		// Protobuf messages merge when they are concatenated.
		addition, err := (&metav1.DeleteOptions{Preconditions: &pins}).Marshal()
		if err != nil {
			return nil, err
		}
		envelope.Raw = append(envelope.Raw, addition...)
		return runtime.Encode(serializerFor(options.mediaType), &envelope)
	}

	data, unmarshal, marshal := options.data, json.Unmarshal, json.Marshal
	var err error
	switch options.mediaType {
	case runtime.ContentTypeCBOR:
		unmarshal, marshal = cbor.Unmarshal, cbor.Marshal
	case runtime.ContentTypeYAML:
		// JSON is YAML, so there is no need to convert back.
		if data, err = yaml.YAMLToJSON(data); err != nil {
			return nil, err
		}
	}
	var fields map[string]any
	if err := unmarshal(data, &fields); err != nil {
		return nil, err
	}
	if fields == nil {
		fields = map[string]any{}
	}
	if fields["preconditions"], err = runtime.DefaultUnstructuredConverter.ToUnstructured(&pins); err != nil {
		return nil, err
	}
	return marshal(fields)
}

func isDryRun(values []string) bool { return len(values) > 0 && values[0] == metav1.DryRunAll }
