package cluster

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/url"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"

	"breakwater.dev/breakwater/internal/protostream"
)

const crdsPath = "/apis/apiextensions.k8s.io/v1/customresourcedefinitions"

// fetchAll gets all CRDs from the watch cache in one round trip, at the given version or later. The API server
// compresses such a list, and not a single CRD of under 128 kB. It stays compressed here, and is decoded one CRD at a time.
func (c *CRDs) fetchAll(ctx context.Context, version string) (err error) {
	defer RecoverAs(&err)
	query := url.Values{"resourceVersion": {version}, "resourceVersionMatch": {string(metav1.ResourceVersionMatchNotOlderThan)}}
	response, err := c.download(ctx, Request{Path: crdsPath, Query: query.Encode(), Accept: runtime.ContentTypeProtobuf, Background: true, Large: true})
	if err != nil || response.Document == nil {
		return err
	}
	envelope := response.Document.Reader()
	var magic [4]byte
	if _, err := io.ReadFull(envelope, magic[:]); err != nil || string(magic[:]) != "k8s\x00" {
		return errors.New("the list is not protobuf")
	}
	// The numbers of Raw in runtime.Unknown, and of Items in a list.
	const raw, items = 2, 2
	return protostream.Each(envelope, func(field protostream.Field) error {
		if field.Number != raw {
			return nil
		}
		return protostream.Repeated(field, items, func(encoded []byte) error {
			crd := &CRD{}
			if err := crd.Unmarshal(encoded); err != nil {
				return err
			}
			if !c.holds(&crd.ObjectMeta) {
				c.put(crd)
			}
			return ctx.Err()
		})
	})
}

// CRDNames asks the API server for the names of the CRDs, as a table, which is by far the smallest form.
func (c *Cluster) CRDNames(ctx context.Context) (map[string]bool, error) {
	response, err := c.Fetch(ctx, Request{Path: crdsPath, Query: "resourceVersion=0&includeObject=None", Accept: "application/json;as=Table;v=v1;g=meta.k8s.io"})
	if err != nil {
		return nil, err
	}
	var table metav1.Table
	if err := json.Unmarshal(response.Body, &table); err != nil || table.Kind != "Table" {
		return nil, errors.New("the list of CRDs is not a table")
	}
	names := make(map[string]bool, len(table.Rows))
	for _, row := range table.Rows {
		if len(row.Cells) > 0 {
			names[fmt.Sprint(row.Cells[0])] = true
		}
	}
	return names, nil
}
