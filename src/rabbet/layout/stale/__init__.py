"""Carrying counts over to code that has changed since, be it IR or machine code. Plain data in and out."""
