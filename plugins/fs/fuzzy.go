package fs

import (
	"context"
	"errors"
	"sync"
	"time"

	"spindle/internal/fileio"
	"spindle/plugins/fs/search"
	"spindle/sdk"
	"spindle/sdk/protocol"
)

const tokenRetention = 5 * time.Second

// searchService handles fuzzyFileSearch requests.
type searchService struct {
	mu            sync.Mutex
	latestByToken map[resourceID]*runningSearch // by cancellation token
}

type runningSearch struct {
	sequence uint64
	cancel   context.CancelFunc
}

func serveSearches(p *sdk.Plugin) {
	s := &searchService{latestByToken: map[resourceID]*runningSearch{}}
	sdk.Handle(p, protocol.FuzzyFileSearch, withRecovery(p, s.find))
}

func (s *searchService) find(
	ctx context.Context, call *sdk.Call, params protocol.FuzzyFileSearchParams,
) (response protocol.FuzzyFileSearchResponse, err error) {
	searchCtx, cancel := context.WithCancel(ctx)
	defer cancel()
	if params.CancellationToken != nil && call.Client != nil {
		defer s.supersede(resourceID{call.Client.Connection, *params.CancellationToken}, &runningSearch{call.Sequence(), cancel})()
	}
	response.Files, err = search.Find(searchCtx, params.Query, params.Roots)
	switch {
	case errors.Is(err, search.ErrLimit), errors.Is(err, fileio.ErrTooLarge):
		return response, protocol.InvalidRequest("limitReached", "%v", err)
	case errors.Is(err, context.Canceled) && ctx.Err() == nil:
		return response, nil // clients expect an empty result, not an error, for a superseded search
	}
	return response, err
}

// supersede cancels the older of two searches with the same token. Handlers start in any order, so the older one may be
// newSearch itself. Call the returned function when newSearch ends.
func (s *searchService) supersede(token resourceID, newSearch *runningSearch) (done func()) {
	s.mu.Lock()
	defer s.mu.Unlock()
	switch latestSearch := s.latestByToken[token]; {
	case latestSearch == nil:
		s.latestByToken[token] = newSearch
	case latestSearch.sequence > newSearch.sequence:
		newSearch.cancel()
	default:
		latestSearch.cancel()
		s.latestByToken[token] = newSearch
	}
	removeToken := func() {
		s.mu.Lock()
		defer s.mu.Unlock()
		if s.latestByToken[token] == newSearch {
			delete(s.latestByToken, token)
		}
	}
	// The token is retained, since a fast search can finish before an older one's handler has started.
	return func() { time.AfterFunc(tokenRetention, removeToken) }
}
