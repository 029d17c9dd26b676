// Package volume detects the guarantees of a file system. A network or FUSE file system may accept a system call without
// providing its guarantee.
package volume
