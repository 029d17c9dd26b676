// Package faults injects faults into any app-server binary that implements the protocol, and checks its
// invariants. It requires Linux. docs/reliability.md lists the guarantees and the commands.
package faults
