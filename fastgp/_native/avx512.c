#define VARIANT fastgp_avx512
#define VARIANT_NAME "avx512"
#include "loops/table.h"
