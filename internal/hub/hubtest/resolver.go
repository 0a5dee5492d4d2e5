package hubtest

import "sync"

// resolverCounter counts the requests to /resolve/.
type resolverCounter struct {
	mutex      sync.Mutex
	totalCount int
	counts     map[signatureLifetime]int
	maxCount   int
}

type signatureLifetime struct {
	file       string
	generation int64
}

// admitRequest counts a request, and reports whether it is within quota. A quota of 0 is unlimited.
func (c *resolverCounter) admitRequest(file string, generation int64, quota int) bool {
	c.mutex.Lock()
	defer c.mutex.Unlock()
	if c.counts == nil {
		c.counts = map[signatureLifetime]int{}
	}
	lifetime := signatureLifetime{file, generation}
	c.totalCount++
	c.counts[lifetime]++
	c.maxCount = max(c.maxCount, c.counts[lifetime])
	return quota == 0 || c.totalCount <= quota
}

// GetMaxResolverRequests returns the highest number of requests to /resolve/ for
// one file between two calls of [Server.ExpireSignatures].
func (s *Server) GetMaxResolverRequests() int {
	s.resolver.mutex.Lock()
	defer s.resolver.mutex.Unlock()
	return s.resolver.maxCount
}
