package query

import (
	"context"
	"strconv"
	"strings"
	"unicode/utf16"

	"spindle/plugins/thread/render"
	"spindle/plugins/thread/request"
	"spindle/plugins/thread/store"
	"spindle/sdk"
	"spindle/sdk/protocol"
	"spindle/sdk/services"
)

const (
	maxTermBytes = 65536

	// The number of runes that a snippet includes before and after its match.
	snippetRunesBefore = 48
	snippetRunesAfter  = 96
)

func validateSearchTerm(method, term string) (string, error) {
	term = strings.TrimSpace(term)
	if term == "" {
		return "", request.NewInvalidRequestError("%s requires a non-empty searchTerm", method)
	}
	return term, checkTermLength(method, term)
}

func checkTermLength(method, term string) error {
	if len(term) > maxTermBytes {
		return request.NewInvalidRequestError("%s takes a searchTerm of at most %d bytes", method, maxTermBytes)
	}
	return nil
}

// SearchThreads serves thread/search, and also thread/search/stream: a page is computed too quickly for partial results
// to be useful.
func (r *Reader) SearchThreads(
	ctx context.Context, _ *sdk.Call, params protocol.ThreadSearchParams,
) (response protocol.ThreadSearchResponse, err error) {
	term, err := validateSearchTerm(protocol.ThreadSearch.Name, params.SearchTerm)
	if err != nil {
		return response, err
	}
	query, err := buildListQuery(protocol.ThreadListParams{
		SearchTerm:             &term,
		Archived:               params.Archived,
		Cursor:                 params.Cursor,
		Limit:                  params.Limit,
		IncludeAttachedThreads: params.IncludeAttachedThreads,
		SortDirection:          params.SortDirection,
		SortKey:                (*protocol.ThreadSortKey)(params.SortKey),
		SourceKinds:            params.SourceKinds,
	})
	if err != nil {
		return response, err
	}
	query.TitleOnly = false
	defer r.requestScan()
	err = r.durable.Read(ctx, func(tx *store.Tx) error {
		var records []store.Thread
		records, response.NextCursor, response.BackwardsCursor = listPage(tx, query)
		for _, record := range records {
			text := record.Title()
			for _, ordinal := range tx.ListMatchingOrdinals(record.ID, term, 1, 1) {
				item, err := tx.GetItem(record.ID, ordinal).Decode()
				if err != nil {
					return err
				}
				text = services.GetMessageText(item)
			}
			result := protocol.ThreadSearchResult{Thread: r.threads.ToProtocolThread(tx, &record)}
			for _, found := range findOccurrences(text, term, 0, 1) {
				result.Snippet = found.Snippet
			}
			response.Data = append(response.Data, result)
		}
		return nil
	})
	if ctx.Err() != nil {
		return response, protocol.InvalidRequest(protocol.KindCancelled, "thread search cancelled")
	}
	return response, err
}

// NewCancelHandler returns a handler that cancels one of the caller's requests to method.
func NewCancelHandler(
	method string,
) func(context.Context, *sdk.Call, protocol.ThreadSearchCancelParams) (protocol.ThreadSearchCancelResponse, error) {
	return func(_ context.Context, call *sdk.Call, params protocol.ThreadSearchCancelParams) (protocol.ThreadSearchCancelResponse, error) {
		call.CancelRequest(method, params.RequestID)
		return protocol.ThreadSearchCancelResponse{}, nil
	}
}

// findOccurrences returns up to limit matches of term, after the first skip matches. Only their snippet fields are set.
func findOccurrences(text, term string, skip, limit int) (found []protocol.ThreadSearchOccurrence) {
	runes := []rune(text)
	for _, match := range store.FindMatches(text, term, skip, limit) {
		found = append(found, buildSnippet(runes, match.Start, match.End))
	}
	return found
}

func buildSnippet(runes []rune, start, end int) protocol.ThreadSearchOccurrence {
	from, to := max(0, start-snippetRunesBefore), min(len(runes), end+snippetRunesAfter)
	before, match, after := string(runes[from:start]), string(runes[start:end]), string(runes[end:to])
	if from > 0 {
		before = "... " + before
	}
	if to < len(runes) {
		after += " ..."
	}
	countUTF16 := func(text string) int64 { return int64(len(utf16.Encode([]rune(text)))) }
	return protocol.ThreadSearchOccurrence{
		Snippet:           strings.NewReplacer("\n", " ", "\r", " ", "\t", " ").Replace(before + match + after),
		SnippetMatchRange: protocol.ThreadSearchTextRange{Start: countUTF16(before), End: countUTF16(before + match)},
	}
}

// parseOccurrenceCursor returns the ordinal of an item, and the number of its matches that earlier pages contain.
func parseOccurrenceCursor(id string, cursor *string) (ordinal int64, skip int, err error) {
	if cursor == nil {
		return 1, 0, nil
	}
	item, count, _ := strings.Cut(*cursor, "+")
	ordinal, err = render.ParseCursor(render.FormatItemScope(id), item)
	if err == nil {
		skip, err = strconv.Atoi(count)
	}
	if err != nil || ordinal < 1 || skip < 0 {
		return 0, 0, request.NewInvalidCursorError(*cursor)
	}
	return ordinal, skip, nil
}

// SearchOccurrences returns a page of the matches of a term within one thread.
func (r *Reader) SearchOccurrences(
	ctx context.Context, _ *sdk.Call, params protocol.ThreadSearchOccurrencesParams,
) (response protocol.ThreadSearchOccurrencesResponse, err error) {
	term, err := validateSearchTerm(protocol.ThreadSearchOccurrences.Name, params.SearchTerm)
	if err != nil {
		return response, err
	}
	id, err := request.ParseID(request.ThreadLabel, params.ThreadID)
	if err != nil {
		return response, err
	}
	from, skip, err := parseOccurrenceCursor(id, params.Cursor)
	if err != nil {
		return response, err
	}
	size := request.ClampPageSize(params.Limit)
	err = r.threads.View(ctx, id, request.NewNotLoadedError, func(tx *store.Tx, _ *store.Thread) error {
		for _, ordinal := range tx.ListMatchingOrdinals(id, term, from, size+2) {
			stored := tx.GetItem(id, ordinal)
			item, err := stored.Decode()
			if err != nil {
				return err
			}
			if ordinal != from {
				skip = 0
			}
			turn, _ := tx.FindTurn(id, stored.TurnID)
			for i, found := range findOccurrences(services.GetMessageText(item), term, skip, size+1-len(response.Data)) {
				if len(response.Data) == size {
					response.NextCursor = new(*render.NewCursor(render.FormatItemScope(id), ordinal) + "+" + strconv.Itoa(skip+i))
					return nil
				}
				found.ItemID = stored.ID
				found.TurnID = turn.ID
				found.TurnCursor = *render.NewCursor(render.FormatTurnScope(id), turn.Ordinal)
				response.Data = append(response.Data, found)
			}
		}
		return nil
	})
	return response, err
}
