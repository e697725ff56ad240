"""Regression models that are plain data, so that JSON can store them.

A model scores a matrix of encoded covariates. Fitted with each person's arm, it gives two columns, untreated
and treated; fitted without, one.
"""
