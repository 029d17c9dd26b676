// Package subprocess starts, finds and kills child processes, buffers their output, and reads and writes their file
// descriptors.
package subprocess
