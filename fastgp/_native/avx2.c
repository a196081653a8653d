#define VARIANT fastgp_avx2
#define VARIANT_NAME "avx2"
#include "loops/table.h"
