// Package fileio reads and writes files. It has atomic writes ([WriteAtomic]), multi-file transactions ([Journal]),
// reads that cannot block on a special file ([ReadRegular]), text decoding ([ReadText]), path resolution
// ([WalkSymlinks]) and inter-process locks ([LockHome]).
package fileio
