#define VARIANT fastgp_baseline
#define VARIANT_NAME "baseline"
#include "loops/table.h"
