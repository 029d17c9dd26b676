package query

import (
	"cmp"
	"context"
	"path/filepath"
	"strconv"
	"strings"
	"time"

	"spindle/plugins/thread/catalog"
	"spindle/plugins/thread/request"
	"spindle/plugins/thread/store"
	"spindle/sdk"
	"spindle/sdk/protocol"
)

const (
	maxFilterIDs    = 100
	maxFilterValues = 1000
)

// ListThreads serves thread/list.
func (r *Reader) ListThreads(
	ctx context.Context, _ *sdk.Call, params protocol.ThreadListParams,
) (response protocol.ThreadListResponse, err error) {
	query, err := buildListQuery(params)
	if err != nil {
		return response, err
	}
	defer r.requestScan()
	err = r.durable.Read(ctx, func(tx *store.Tx) error {
		if id := query.Project.Value; id != nil {
			if err := catalog.CheckProject(tx, *id, protocol.CodeInvalidParams); err != nil {
				return err
			}
		}
		var records []store.Thread
		records, response.NextCursor, response.BackwardsCursor = listPage(tx, query)
		response.ReadStates = make(map[string]protocol.ThreadReadState, len(records))
		for _, record := range records {
			response.Data = append(response.Data, r.threads.ToProtocolThread(tx, &record))
			if record.ParentID == nil { // a sub-agent's thread has no read state
				response.ReadStates[record.ID] = store.NewReadState(record.Unread, record.ReadRevision)
			}
		}
		return nil
	})
	return response, err
}

func listPage(tx *store.Tx, query store.Query) (records []store.Thread, next, backwards *string) {
	size := query.Limit
	query.Limit++
	records = tx.ListThreads(query)
	if len(records) > size {
		records = records[:size]
		last := &records[size-1]
		next = new(formatSortValue(query.Sort, query.Sort.GetValue(last)) + "|" + last.ID)
	}
	if len(records) > 0 { // the backwards cursor lies just before the page, so that the reversed list includes its first thread
		offset := int64(-1)
		if query.Ascending {
			offset = 1
		}
		backwards = new(formatSortValue(query.Sort, query.Sort.GetValue(&records[0])+offset))
	}
	return records, next, backwards
}

func formatSortValue(sort store.SortKey, value int64) string {
	if sort == store.BySection {
		return strconv.FormatInt(value, 10)
	}
	return formatTime(value)
}

func parseListCursor(sort store.SortKey, cursor string) (*store.Position, error) {
	text, id, _ := strings.Cut(cursor, "|")
	if value, err := strconv.ParseInt(text, 10, 64); err == nil && sort == store.BySection {
		return &store.Position{Value: value, ID: id}, nil
	}
	if parsedTime, err := time.Parse(time.RFC3339, text); err == nil && sort != store.BySection {
		return &store.Position{Value: parsedTime.UnixMilli(), ID: id}, nil
	}
	return nil, request.NewInvalidCursorError(cursor)
}

func validateListParams(params *protocol.ThreadListParams) error {
	switch {
	case len(params.Originators) > 0:
		return request.NewInvalidParamsError("originator filtering is not supported by the local app-server")
	case params.ParentThreadID != nil && params.AncestorThreadID != nil:
		return request.NewInvalidRequestError("parentThreadId and ancestorThreadId are mutually exclusive")
	case params.AttachedToThreadID != nil && cmp.Or(params.ParentThreadID, params.AncestorThreadID) != nil:
		return request.NewInvalidRequestError("attachedToThreadId is mutually exclusive with parentThreadId and ancestorThreadId")
	case protocol.Deref(params.SortKey) == protocol.ThreadSortKeySectionPosition && params.SectionID.Value == nil:
		return request.NewInvalidRequestError("section-position sorting requires a section filter")
	case max(len(params.IncludedThreadIDs), len(params.ExcludedThreadIDs)) > maxFilterIDs:
		return request.NewInvalidParamsError("includedThreadIds and excludedThreadIds take at most %d entries each", maxFilterIDs)
	}
	for _, id := range []*string{params.ParentThreadID, params.AncestorThreadID, params.AttachedToThreadID} {
		if err := request.CanonicalizeID(id); err != nil {
			return err
		}
	}
	for _, ids := range [][]string{params.IncludedThreadIDs, params.ExcludedThreadIDs} {
		for i := range ids {
			if err := request.CanonicalizeID(&ids[i]); err != nil {
				return err
			}
		}
	}
	return nil
}

func buildListQuery(params protocol.ThreadListParams) (query store.Query, err error) {
	if err := validateListParams(&params); err != nil {
		return query, err
	}
	query = store.Query{
		Sort:        convertSortKey(protocol.Deref(params.SortKey)),
		Limit:       request.ClampPageSize(params.Limit),
		Archived:    protocol.Deref(params.Archived),
		IncludedIDs: params.IncludedThreadIDs,
		ExcludedIDs: params.ExcludedThreadIDs,
		Project:     params.ProjectID,
		Section:     params.SectionID,
		ParentID:    protocol.Deref(params.ParentThreadID),
		AncestorID:  protocol.Deref(params.AncestorThreadID),
		AttachedTo:  protocol.Deref(params.AttachedToThreadID),
		Term:        strings.TrimSpace(protocol.Deref(params.SearchTerm)),
		TitleOnly:   true,
	}
	if err := checkTermLength(protocol.ThreadList.Name, query.Term); err != nil {
		return query, err
	}
	query.WithAttached = params.IncludeAttachedThreads && query.Term != ""
	query.Ascending = request.IsAscending(params.SortDirection, query.Sort == store.BySection)
	if len(params.ModelProviders) > 0 {
		query.Providers = params.ModelProviders
	}
	if len(params.SourceKinds) > 0 || query.ParentID+query.AncestorID+query.AttachedTo == "" {
		query.SourceKinds = expandSourceKinds(params.SourceKinds)
	}
	query.Cwds, err = resolveCwdFilter(params.Cwd)
	if err != nil {
		return query, err
	}
	if max(len(query.Cwds), len(query.Providers), len(query.SourceKinds)) > maxFilterValues {
		return query, request.NewInvalidParamsError("a filter takes at most %d values", maxFilterValues)
	}
	if params.Cursor != nil {
		query.After, err = parseListCursor(query.Sort, *params.Cursor)
	}
	return query, err
}

func convertSortKey(key protocol.ThreadSortKey) store.SortKey {
	switch key {
	case protocol.ThreadSortKeyUpdatedAt:
		return store.ByUpdate
	case protocol.ThreadSortKeyRecencyAt:
		return store.ByRecency
	case protocol.ThreadSortKeySectionPosition:
		return store.BySection
	default:
		return store.ByCreation
	}
}

func expandSourceKinds(requested []protocol.ThreadSourceKind) (kinds []string) {
	if len(requested) == 0 {
		requested = []protocol.ThreadSourceKind{protocol.ThreadSourceKindCli, protocol.ThreadSourceKindVscode}
	}
	for _, kind := range requested {
		kinds = append(kinds, string(kind))
		if kind == protocol.ThreadSourceKindSubAgent {
			kinds = append(kinds, expandSourceKinds([]protocol.ThreadSourceKind{
				protocol.ThreadSourceKindSubAgentReview, protocol.ThreadSourceKindSubAgentCompact,
				protocol.ThreadSourceKindSubAgentThreadSpawn, protocol.ThreadSourceKindSubAgentOther,
			})...)
		}
	}
	return kinds
}

func resolveCwdFilter(filter protocol.ThreadListCwdFilter) (cwds []string, err error) {
	switch filter := filter.(type) {
	case protocol.ThreadListCwdFilterString:
		cwds = []string{string(filter)}
	case protocol.ThreadListCwdFilterList:
		cwds = append([]string{}, filter...)
	}
	for i := range cwds {
		cwds[i], err = filepath.Abs(cwds[i])
		if err != nil {
			return nil, err
		}
	}
	return cwds, nil
}
