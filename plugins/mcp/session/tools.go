package session

import (
	"cmp"
	"context"
	"reflect"
	"slices"
	"sync"
	"time"

	"spindle/internal/panics"
	"spindle/sdk/protocol"
)

const (
	refreshTimeout    = 30 * time.Second
	maxRefreshRetries = 5

	// refreshWaitTimeout is how long Tools waits for a refresh before it returns the previous list.
	refreshWaitTimeout = time.Second
)

// Tools is an immutable version of a server's tool list, sorted by name.
type Tools struct {
	List []protocol.Tool
	Meta protocol.Raw

	// RequiresTask has the names of the tools that can run only as an MCP task, which this client cannot create.
	RequiresTask map[string]bool

	headers map[string]headerParameters // by tool name
}

// Equal reports whether the lists have the same content. Either may be nil.
func (t *Tools) Equal(other *Tools) bool { return reflect.DeepEqual(t, other) }

// listedTool is an entry of tools/list.
type listedTool struct {
	protocol.Tool
	Execution protocol.Raw `json:"execution"`
}

type toolCache struct {
	mu      sync.Mutex
	current *Tools
	changed bool            // whether the list has changed since the last fetch started
	refresh context.Context // cancelled when the running refresh ends, or after refreshWaitTimeout
}

// Tools returns the latest tool list, also after the session has ended.
func (s *Session) Tools() *Tools {
	s.tools.mu.Lock()
	refresh := s.tools.refresh
	s.tools.mu.Unlock()
	if refresh != nil {
		<-refresh.Done()
	}
	s.tools.mu.Lock()
	defer s.tools.mu.Unlock()
	return s.tools.current
}

// RefreshTools fetches the tool list again in the background.
func (s *Session) RefreshTools() {
	s.tools.mu.Lock()
	defer s.tools.mu.Unlock()
	s.tools.changed = true
	if s.tools.refresh != nil || s.tools.current == nil {
		return // the running fetch checks the changed flag
	}
	var endRefresh context.CancelFunc
	s.tools.refresh, endRefresh = context.WithTimeout(s.ctx, refreshWaitTimeout)
	go func() {
		defer endRefresh()
		s.fetchWhileChanged()
	}()
}

// fetchWhileChanged fetches the tool list until it is current. If every attempt fails, the previous list remains.
func (s *Session) fetchWhileChanged() {
	retryCount := 0
	for delay := time.Duration(0); s.consumeChange(); delay = min(2*delay+time.Millisecond, refreshTimeout) {
		time.Sleep(delay) // back off: a server may report a change after every fetch
		ctx, cancel := context.WithTimeout(s.ctx, refreshTimeout)
		err := panics.Catch(func() error { return s.fetchTools(ctx) })
		cancel()
		if err != nil && s.Err() == nil && retryCount < maxRefreshRetries { // the server does not report the change again
			retryCount++
			delay = max(delay, refreshWaitTimeout/2)
			s.RefreshTools()
		}
	}
}

// consumeChange clears and returns the changed flag. If it was false, the refresh ends.
func (s *Session) consumeChange() bool {
	s.tools.mu.Lock()
	defer s.tools.mu.Unlock()
	changed := s.tools.changed
	s.tools.changed = false
	if !changed {
		s.tools.refresh = nil
	}
	return changed
}

func (s *Session) fetchTools(ctx context.Context) error {
	tools, err := s.listTools(ctx)
	if err != nil {
		return err
	}
	s.tools.mu.Lock()
	previous, changed := s.tools.current, s.tools.changed
	isDifferent := !tools.Equal(previous)
	if isDifferent {
		s.tools.current = tools
	}
	s.tools.mu.Unlock()
	if isDifferent && previous != nil {
		s.options.OnToolsChanged()
	}
	if changed {
		s.RefreshTools()
	}
	return nil
}

func (s *Session) listTools(ctx context.Context) (*Tools, error) {
	if !s.HasCapability("tools") {
		return &Tools{}, nil
	}
	entries, meta, err := s.listAll[listedTool](ctx, "tools/list", "tools")
	if err != nil {
		return nil, err
	}
	slices.SortStableFunc(entries, func(a, b listedTool) int { return cmp.Compare(a.Name, b.Name) })
	entries = slices.CompactFunc(entries, func(a, b listedTool) bool { return a.Name == b.Name })
	tools := &Tools{Meta: meta, RequiresTask: map[string]bool{}, headers: map[string]headerParameters{}}
	for _, entry := range entries {
		if entry.InputSchema.Kind() != '{' {
			entry.InputSchema = protocol.Raw(`{"type":"object"}`)
		}
		if s.isStatelessHTTP() {
			parameters, err := parseHeaderParameters(entry.InputSchema)
			if err != nil {
				s.options.OnInvalidTool(entry.Name, err)
				continue
			}
			tools.headers[entry.Name] = parameters
		}
		if protocol.Text(protocol.Member(entry.Execution, "taskSupport")) == "required" {
			tools.RequiresTask[entry.Name] = true
		}
		tools.List = append(tools.List, entry.Tool)
	}
	return tools, nil
}
