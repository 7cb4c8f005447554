"""The experiment of Gupta, Srikant and Ying (2019): linear TD(0) under several rate rules."""
