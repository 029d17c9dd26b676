package session

import (
	"context"
	"fmt"
	"slices"

	"spindle/sdk/protocol"
)

// maxPages limits a list whose cursors never end.
const maxPages = 1000

// Resources lists the server's resources.
func (s *Session) Resources(ctx context.Context) ([]protocol.Resource, error) {
	resources, _, err := s.listAll[protocol.Resource](ctx, "resources/list", "resources")
	return resources, err
}

// ResourceTemplates lists the server's resource templates.
func (s *Session) ResourceTemplates(ctx context.Context) ([]protocol.ResourceTemplate, error) {
	templates, _, err := s.listAll[protocol.ResourceTemplate](ctx, "resources/templates/list", "resourceTemplates")
	return templates, err
}

// listAll returns the entries of every page, and the first page's _meta.
// It stops at a cursor that it has already sent, and omits a page whose entries it has already received.
func (s *Session) listAll[T any](ctx context.Context, method, member string) (allEntries []T, meta protocol.Raw, err error) {
	var params struct {
		Cursor string `json:"cursor,omitzero"`
	}
	totalBytes := 0
	sentCursors, receivedPages := map[string]bool{}, map[string]bool{}
	for range maxPages {
		sentCursors[params.Cursor] = true
		var page protocol.Raw
		if err := s.Call(ctx, Request{Method: method, Params: params}, &page); err != nil {
			return nil, nil, err
		}
		totalBytes += len(page)
		if totalBytes > maxMessageBytes {
			break
		}
		var entries []T
		if raw := protocol.Member(page, member); raw != nil && !receivedPages[string(raw)] {
			receivedPages[string(raw)] = true
			if err := protocol.Unmarshal(raw, &entries); err != nil {
				return nil, nil, fmt.Errorf("malformed result of %s: %w", method, err)
			}
		}
		if params.Cursor == "" {
			meta = slices.Clone(protocol.Member(page, "_meta"))
		}
		allEntries = append(allEntries, entries...)
		params.Cursor = protocol.Text(protocol.Member(page, "nextCursor"))
		if sentCursors[params.Cursor] { // includes the empty cursor of the last page
			return allEntries, meta, nil
		}
	}
	return nil, nil, fmt.Errorf("%s has more than %d pages or %d MiB", method, maxPages, maxMessageBytes>>20)
}
