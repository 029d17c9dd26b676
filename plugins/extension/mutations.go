package extension

import (
	"context"
	"sync"
	"time"

	"spindle/internal/fileio"
	"spindle/sdk"
	"spindle/sdk/protocol"
)

// queuedLockTimeout is how long a mutation waits for another host's lock before it releases the request queue.
const queuedLockTimeout = 200 * time.Millisecond

type releaseQueueKey struct{}

// releaseQueue lets the next request in the queue start while the mutation that owns ctx continues. Call it before a step
// that can take minutes.
func releaseQueue(ctx context.Context) { ctx.Value(releaseQueueKey{}).(context.CancelFunc)() }

// handleMutation registers a method that modifies marketplaces or bundles. Mutations run in arrival order, one at a time
// across all hosts that share CODEX_HOME. Each blocks its request queue, which config/read also uses, until it returns or
// calls [releaseQueue].
func handleMutation[P, R any](svc *service, method protocol.Method[P, R], kind string, handle scopedHandler[P, R]) {
	sdk.HandleDeferred(svc.Plugin, method, func(ctx context.Context, _ *sdk.Call, params P, reply *sdk.Reply[R]) error {
		queued, release := context.WithCancel(context.Background())
		ctx = context.WithValue(ctx, releaseQueueKey{}, release)
		previousDone, finish := svc.mutations.enqueue()
		go func() {
			defer release()
			notifyApps := func() {}
			response, err := runMutation(ctx, svc, previousDone, func() (R, error) {
				return serveScoped(ctx, svc, kind, func(ctx context.Context, s *scope, params P) (R, error) {
					notifyApps = svc.prepareAppsNotification(s)
					return handle(ctx, s, params)
				}, params)
			})
			finish()
			if err != nil {
				reply.Fail(err)
			} else {
				reply.Send(response)
			}
			notifyApps()
		}()
		<-queued.Done()
		return nil
	})
}

// runMutation waits for previousDone, unless it is nil, and calls mutate under the lock that all hosts share.
func runMutation[R any](ctx context.Context, svc *service, previousDone <-chan struct{}, mutate func() (R, error)) (response R, _ error) {
	if previousDone != nil {
		releaseQueue(ctx)
		<-previousDone
	}
	queuedCtx, cancel := context.WithTimeout(ctx, queuedLockTimeout)
	defer cancel()
	unlock, err := fileio.LockHome(queuedCtx, svc.Env().Home, "extensions")
	if err != nil {
		releaseQueue(ctx)
		unlock, err = fileio.LockHome(ctx, svc.Env().Home, "extensions")
		if err != nil {
			return response, err
		}
	}
	defer unlock()
	return mutate()
}

// mutationQueue orders the mutations of this host.
type mutationQueue struct {
	mu   sync.Mutex
	tail chan struct{} // closed when the last mutation finishes; nil if the queue is empty
}

// enqueue appends a mutation, which must call finish when it ends. previousDone is closed when the preceding mutation
// finishes, and is nil if there is none.
func (q *mutationQueue) enqueue() (previousDone <-chan struct{}, finish func()) {
	q.mu.Lock()
	defer q.mu.Unlock()
	done := make(chan struct{})
	previousDone, q.tail = q.tail, done
	return previousDone, func() {
		q.mu.Lock()
		defer q.mu.Unlock()
		close(done)
		if q.tail == done {
			q.tail = nil
		}
	}
}
