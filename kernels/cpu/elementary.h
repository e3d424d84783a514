/* Double-precision functions made of +, -, * and /, because libm's last bits differ from system to system. */
#pragma once

double own_exp(double x);
double own_log(double x); /* for positive, normal x */
void own_sincos(double x, double *sine, double *cosine); /* for 0 <= x < 2^24 */
