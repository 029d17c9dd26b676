package sandbox

import (
	"crypto/sha256"
	"fmt"
	"slices"
	"sync"
	"time"

	"spindle/sdk/protocol"
	"spindle/sdk/services"
)

// maxNetworksPerOwner is the count above which an owner's networks without a running command are closed.
const maxNetworksPerOwner = 8

// Network is a private loopback, with its own abstract unix sockets. The commands of one owner and one policy share it: a
// server that ran under a wider policy would act for its clients with that policy.
type Network struct {
	// ID is the value for [services.Sandbox].NetworkID.
	ID string

	owner     string
	namespace networkNamespace

	// Guarded by networks.mu.
	commandCount int
	acquiredAt   time.Time
}

var networks struct {
	mu   sync.Mutex
	byID map[string]*Network
}

// AcquireNetwork returns the network of owner's commands under policy. Call Release when the command has exited.
func AcquireNetwork(owner string, policy services.Sandbox) *Network {
	id := fmt.Sprintf("%s/%x", owner, sha256.Sum256(protocol.MustMarshal(policy)))
	networks.mu.Lock()
	defer networks.mu.Unlock()
	network := networks.byID[id]
	if network == nil {
		if owned := listNetworksLocked(owner); len(owned) >= maxNetworksPerOwner {
			closeNetworksLocked(slices.DeleteFunc(owned, func(other *Network) bool { return other.commandCount > 0 }))
		}
		if networks.byID == nil {
			networks.byID = map[string]*Network{}
		}
		network = &Network{ID: id, owner: owner}
		networks.byID[id] = network
		go network.namespace.prepare()
	}
	network.commandCount++
	network.acquiredAt = time.Now()
	return network
}

// Release ends one [AcquireNetwork]. The network remains for the owner's next command.
func (n *Network) Release() {
	networks.mu.Lock()
	defer networks.mu.Unlock()
	n.commandCount--
}

// ListActiveNetworks returns the networks of owner that have a running command, the most recently acquired first.
func ListActiveNetworks(owner string) []*Network {
	networks.mu.Lock()
	defer networks.mu.Unlock()
	active := slices.DeleteFunc(listNetworksLocked(owner), func(network *Network) bool { return network.commandCount == 0 })
	slices.SortFunc(active, func(a, b *Network) int { return b.acquiredAt.Compare(a.acquiredAt) })
	return active
}

// CloseNetworks releases the networks of owner. The kernel destroys each once its last command has exited.
func CloseNetworks(owner string) {
	networks.mu.Lock()
	defer networks.mu.Unlock()
	closeNetworksLocked(listNetworksLocked(owner))
}

func findNetwork(id string) *Network {
	networks.mu.Lock()
	defer networks.mu.Unlock()
	return networks.byID[id]
}

func listNetworksLocked(owner string) (owned []*Network) {
	for _, network := range networks.byID {
		if network.owner == owner {
			owned = append(owned, network)
		}
	}
	return owned
}

func closeNetworksLocked(list []*Network) {
	for _, network := range list {
		delete(networks.byID, network.ID)
		go network.namespace.close() // its mutex is held during calls to the spawner
	}
}
