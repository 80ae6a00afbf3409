#pragma once

inline constexpr int ACL_RT_THREAD_LEVEL = 0;
inline int aclrtGetLastError(int) { return 0; }
