package fs

import (
	"context"
	"path/filepath"
	"time"

	"spindle/internal/filewatch"
	"spindle/sdk"
	"spindle/sdk/protocol"
)

const watchDebounce = 200 * time.Millisecond

type watchService struct {
	plugin *sdk.Plugin
	paths  *connectionResources[string]
}

func serveWatches(p *sdk.Plugin) {
	w := &watchService{plugin: p}
	w.paths = newConnectionResources(p, "watch", w.resume)
	sdk.Handle(p, protocol.FsWatch, w.watch)
	sdk.Handle(p, protocol.FsUnwatch, w.unwatch)
}

func (w *watchService) watch(
	_ context.Context, call *sdk.Call, params protocol.FsWatchParams,
) (response protocol.FsWatchResponse, err error) {
	id, err := newResourceID(call, params.WatchID)
	if err != nil {
		return response, err
	}
	if _, exists := w.paths.get(id); exists {
		return response, protocol.InvalidRequest("watchExists", "watchId already exists: %s", id.ID)
	}
	response.Path = filepath.Clean(params.Path)
	stop, err := w.start(id, response.Path, &notificationGate{})
	if err != nil {
		return response, toWireError(err)
	}
	return response, w.paths.register(id, response.Path, stop)
}

func (w *watchService) unwatch(_ context.Context, call *sdk.Call, params protocol.FsUnwatchParams) (protocol.FsUnwatchResponse, error) {
	id, err := newResourceID(call, params.WatchID)
	if err == nil {
		w.paths.remove(id)
	}
	return protocol.FsUnwatchResponse{}, err
}

func (w *watchService) start(id resourceID, path string, gate *notificationGate) (stop func(), err error) {
	unwatch, err := filewatch.Watch(path, filewatch.Options{Window: watchDebounce}, func(changed []string) {
		gate.send(func() { w.notify(id, changed) })
	})
	return func() {
		unwatch()
		gate.close()
	}, err
}

// resume restarts a watch after a plugin restart. It reports path as changed, since changes during the restart were missed.
func (w *watchService) resume(id resourceID, path string) (stop func()) {
	var gate notificationGate
	stop, err := w.start(id, path, &gate)
	go gate.send(func() { // a slow client must not block the plugin's start
		w.notify(id, []string{path})
		if err != nil {
			sendWarning(w.plugin, id, "the watch "+id.ID+" has ended: "+toWireError(err).Error())
		}
	})
	if err != nil {
		return gate.close
	}
	return stop
}

func (w *watchService) notify(id resourceID, changed []string) {
	sdk.Notify(w.plugin, sdk.ToConnection(id.Connection), protocol.FsChangedEvent,
		protocol.FsChangedNotification{WatchID: id.ID, ChangedPaths: changed})
}

// sendWarning notifies the client of a failure that has no pending request.
func sendWarning(p *sdk.Plugin, id resourceID, message string) {
	sdk.Notify(p, sdk.ToConnection(id.Connection), protocol.WarningEvent, protocol.WarningNotification{Message: message})
}
